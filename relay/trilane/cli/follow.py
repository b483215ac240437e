"""``trilane tail --prefix``: many streams at once, with a label on each line."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable
from typing import Final

from trilane_protocol.content import form_of, to_bytes
from trilane_protocol.states import Status
from trilane_protocol.text import ByteEncoder

from ..client.errors import Gap, NotFound
from ..client.relay import Relay
from ..stdio import STDOUT, say, write_all

#: How many streams are brought up to date at a time.
_CATCHING_UP: Final = 8
#: An unfinished line is held for this long, so that others do not cut into it, or up to this size.
_HOLD_SECONDS: Final = 0.25
_HOLD_BYTES: Final = 64 << 10

#: A stream's name, with its bytes a gap in it, or a notice.
Piece = tuple[str, bytes | Gap | str]


class _Follower:
    """One stream, through all its attempts."""

    def __init__(self, name: str, offset: int) -> None:
        self.name = name
        self.offset = offset
        self.epoch: int | None = None
        self.running = self.changed = False


class Following:
    def __init__(self, relay: Relay, last: int | None, follow: bool) -> None:
        self._relay = relay
        self._last = last
        self._follow = follow
        self._pieces: asyncio.Queue[Piece | BaseException | None] = asyncio.Queue(_CATCHING_UP)
        self._turns = asyncio.Semaphore(_CATCHING_UP)

    async def pieces(self, prefix: str) -> AsyncIterator[Piece | None]:
        """None means that nothing has come for a moment."""
        finding = asyncio.create_task(self._find(prefix))
        try:
            while True:
                try:
                    async with asyncio.timeout(_HOLD_SECONDS):
                        piece = await self._pieces.get()
                except TimeoutError:
                    yield None
                    continue
                if isinstance(piece, BaseException):
                    raise piece
                if piece is None:
                    return
                yield piece
        finally:
            finding.cancel()

    async def _find(self, prefix: str) -> None:
        followers: dict[str, _Follower] = {}
        streams = self._relay.watch(prefix) if self._follow else self._relay.streams(prefix)
        try:
            async with asyncio.TaskGroup() as group:
                if self._last is not None:  # Streams that come later are shown whole.
                    async for info in self._relay.streams(prefix):
                        start = max(info.next_offset - self._last, info.first_offset)
                        followers[info.stream] = _Follower(info.stream, start)
                async for info in streams:
                    if info.status == Status.ABSENT:
                        continue
                    follower = followers.setdefault(
                        info.stream, _Follower(info.stream, info.first_offset)
                    )
                    follower.changed = True
                    if not follower.running:
                        follower.running = True
                        await self._turns.acquire()
                        group.create_task(self._run(follower))
        except ExceptionGroup as failures:
            await self._pieces.put(failures.exceptions[0])
        else:
            await self._pieces.put(None)

    async def _run(self, follower: _Follower) -> None:
        encoder = ByteEncoder()
        try:
            follower.changed = False
            ended = await self._read(follower, encoder, follow=False)
        finally:
            self._turns.release()
        while self._follow and (follower.changed or not ended):
            follower.changed = False
            ended = await self._read(follower, encoder, follow=not ended)
        follower.running = False
        await self._pieces.put((follower.name, encoder.encode("", final=True)))

    async def _read(self, follower: _Follower, encoder: ByteEncoder, follow: bool) -> bool:
        """Say whether it has ended."""
        name, put = follower.name, self._pieces.put
        while True:
            chunks = self._relay.subscribe(
                name, offset=follower.offset, epoch=follower.epoch, follow=follow
            )
            try:
                async with chunks:
                    follower.epoch = chunks.epoch
                    async for batch in chunks.batches():
                        follower.offset = batch[-1].offset + 1
                        form = form_of(chunks.content_type)
                        await put((name, to_bytes(form, [c.text for c in batch], encoder)))
                if chunks.ending and chunks.ending.status != Status.COMPLETED:
                    await put((name, f"stream {name!r} has ended as {chunks.ending.status}"))
                return chunks.ending is not None
            except NotFound:
                return True
            except Gap as gap:
                follower.offset, follower.epoch = gap.offset, gap.epoch
                await put((name, gap))
                if gap.epoch is None:
                    return True
            finally:
                for erased in chunks.erased:
                    follower.offset = max(follower.offset, erased.stop)
                    say(f"stream {name!r}: offsets {erased[0]} to {erased[-1]} were erased")


class _Lines:
    def __init__(self) -> None:
        #: By stream, the unfinished lines that are held, each with when it began to be.
        self._held: dict[str, tuple[float, bytes]] = {}
        #: The stream whose unfinished line the output ends in.
        self._open: str | None = None

    def _print(self, name: str, data: bytes) -> None:
        label = f"{name} | ".encode()
        start = b"" if self._open == name else b"\n" * bool(self._open) + label
        self._open = None if data.endswith(b"\n") else name
        write_all(STDOUT, start + data[:-1].replace(b"\n", b"\n" + label) + data[-1:])

    def add(self, name: str, data: bytes) -> None:
        since, held = self._held.pop(name, (time.monotonic(), b""))
        whole, newline, rest = (held + data).rpartition(b"\n")
        if newline:
            self._print(name, whole + newline)
            since = time.monotonic()
        if len(rest) > _HOLD_BYTES:
            self._print(name, rest)
        elif rest:
            self._held[name] = since, rest

    def release(self, before: float) -> None:
        for name in [name for name, (since, _) in self._held.items() if since <= before]:
            self._print(name, self._held.pop(name)[1])

    def close(self) -> None:
        self.release(math.inf)
        if self._open:
            write_all(STDOUT, b"\n")


def print_labelled(pieces: Iterable[Piece | None]) -> bool:
    """Say whether all of every stream was to be had."""
    lines, whole, checked_at = _Lines(), True, 0.0
    try:
        for piece in pieces:
            if piece and isinstance(piece[1], bytes):
                lines.add(piece[0], piece[1])
            elif piece:
                say(piece[1])
                whole &= not isinstance(piece[1], Gap)
            if (now := time.monotonic()) > checked_at + _HOLD_SECONDS / 2:
                lines.release((checked_at := now) - _HOLD_SECONDS)
    finally:
        lines.close()
    return whole
