"""Reading a stream: handing chunks to the caller, and knowing which it has finished with."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from itertools import count, repeat
from typing import NamedTuple, Self

from trilane_protocol import content
from trilane_protocol.text import ByteEncoder

from .receiver import Ending, Receiver

__all__ = ["Chunk", "Ending", "Reading", "Subscription"]


class Chunk(NamedTuple):
    offset: int
    text: str
    #: The attempt that wrote it. A change means that a retry began here.
    incarnation: int


_new_chunk = partial(tuple.__new__, Chunk)


class Reading:
    """What the async and the blocking subscription share.

    Its coroutines run in the relay's loop, and the rest in the caller's thread.
    """

    def __init__(self, start: Callable[[], Awaitable[Receiver]]) -> None:
        self._start = start
        self.receiver: Receiver | None = None
        self._closed = False
        #: The batch in hand, and the offsets of the next chunk to hand out and of the batch's end.
        self._texts: list[str] = []
        self._chunks: Iterator[Chunk] = iter(())
        self._next = self._end = 0
        self._encoder = ByteEncoder()
        #: The chunk whose last half of a character the encoder is holding back.
        self._unfinished: int | None = None

    def take(self) -> Chunk | None:
        """The next chunk in hand. By asking, the caller has finished with those before it."""
        offset = self._next
        if offset == self._end:
            return None
        self.receiver.finished = offset  # type: ignore[union-attr]  # it filled the hand
        self._next = offset + 1
        return next(self._chunks)

    def take_batch(self) -> list[Chunk]:
        self._finish()
        self._next = self._end
        return list(self._chunks)

    def take_bytes(self) -> bytes:
        self._finish()
        rest = self._texts[len(self._texts) - (self._end - self._next) :]
        self._next, self._chunks = self._end, iter(())
        form = content.form_of(self.receiver and self.receiver.content_type)
        data = content.to_bytes(form, rest, self._encoder)
        if not self._encoder.holds_half:
            self._unfinished = None
        elif any(rest):
            self._unfinished = self._end - next(n for n, text in enumerate(rest[::-1], 1) if text)
        return data

    def last_bytes(self) -> bytes:
        """What is left of half a character, unless a cursor may come back for the other half."""
        if self.receiver and self.receiver.cursor and not self.receiver.ending:
            return b""
        self._unfinished = None
        return self._encoder.encode("", final=True)

    def _finish(self) -> None:
        if self.receiver and self._end:
            self.receiver.finished = self._next if self._unfinished is None else self._unfinished

    async def started(self) -> Receiver:
        if self.receiver is None:
            self.receiver = await self._start()
            # Leaving a loop early drops the subscription, with nobody left to close it.
            weakref.finalize(self, _close_soon, self.receiver).atexit = False
        return self.receiver

    async def fill(self) -> bool:
        """Have at least one chunk in hand, or return False after the last."""
        if self._closed:
            return False
        while self._next == self._end:
            self._finish()
            arrival = await (self.receiver or await self.started()).next()
            if arrival is None:
                return False
            offset, self._texts, incarnation, _, erased = arrival
            offset += erased
            self._chunks = map(_new_chunk, zip(count(offset), self._texts, repeat(incarnation)))
            self._next, self._end = offset, offset + len(self._texts)
        return True

    async def open(self) -> None:
        receiver = await self.started()
        while receiver.finished is None:
            await receiver.wait()

    async def checkpoint(self) -> None:
        self._finish()
        if self.receiver:
            await self.receiver.saved()

    async def close(self, wait: bool) -> None:
        self._closed, self._end, self._chunks = True, self._next, iter(())
        if self.receiver:
            self.receiver.close()
            if wait and not self.receiver.error:
                await self.receiver.saved()


def _close_soon(receiver: Receiver) -> None:
    with contextlib.suppress(RuntimeError):  # The loop may be closed.
        receiver.link.loop.call_soon_threadsafe(receiver.close)


class Position:
    """What can be known of a subscription, async or blocking."""

    _reading: Reading

    @property
    def ending(self) -> Ending | None:
        """How the stream ended, once the subscription has got that far."""
        return self._reading.receiver.ending if self._reading.receiver else None

    @property
    def content_type(self) -> str | None:
        """Once the stream is known to exist."""
        return self._reading.receiver.content_type if self._reading.receiver else None

    @property
    def erased(self) -> list[range]:
        """The offsets that were passed over so far, because their chunks are no longer kept."""
        return self._reading.receiver.erased if self._reading.receiver else []

    @property
    def epoch(self) -> int | None:
        """Keep this beside an offset that you keep yourself, and give both back to resume."""
        return self._reading.receiver.epoch if self._reading.receiver else None


class Subscription(Position):
    """A stream's chunks, in order, up to its ending. Get one from ``Relay.subscribe``.

    Cancelling a wait for the next chunk loses nothing. As a context it starts on entry, and on
    exit waits until its cursor is saved.
    """

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        while (chunk := self._reading.take()) is None:
            if not await self._reading.fill():
                raise StopAsyncIteration
        return chunk

    async def batches(self) -> AsyncIterator[list[Chunk]]:
        """The chunks in lists, as they arrive. Quicker, when there are very many."""
        while await self._reading.fill():
            yield self._reading.take_batch()

    async def as_bytes(self) -> AsyncIterator[bytes]:
        """The bytes that were written, with characters that were cut between chunks made whole.

        Each message of a JSON stream is followed by a newline.
        """
        while await self._reading.fill():
            if data := self._reading.take_bytes():
                yield data
        if data := self._reading.last_bytes():
            yield data
            await self.checkpoint()

    async def checkpoint(self) -> None:
        """Count the latest chunk as finished too, and wait until the cursor is on disk."""
        await self._reading.checkpoint()

    async def __aenter__(self) -> Self:
        await self._reading.open()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._reading.close(wait=kind is None)
