"""The client for programs without asyncio. It runs the async one in a thread of its own.

::

    with trilane.blocking.connect() as relay:
        with relay.produce("job-42") as out:
            out.write("hello")
        for chunk in relay.subscribe("job-42"):
            print(chunk.offset, chunk.text)

Arguments, results and errors are those of the async client.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from types import TracebackType
from typing import Any, Concatenate, Final, ParamSpec, Self, TypeVar

from trilane_protocol.fields import Payload
from trilane_protocol.states import Status

from .client import producer, relay, subscription
from .client.errors import Closed, TrilaneError
from .client.producer import Data
from .client.relay import StreamInfo
from .client.subscription import Chunk

__all__ = ["Producer", "Relay", "Subscription", "connect"]

P = ParamSpec("P")
T = TypeVar("T")
W = TypeVar("W")

#: A writer waits for the loop's thread each time it has handed over this much.
_HANDOVER_BYTES: Final = 256 << 10
_PER_WRITE: Final = 60


class _Portal:
    """An event loop in a daemon thread."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="trilane", daemon=True)
        self._thread.start()
        #: The relay, and each producer in its block. One in another thread may outlast the relay.
        self._users = 1
        self._lock = threading.Lock()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._stop.wait())

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Wait for a coroutine's result. Ctrl-C cancels it."""
        if self._stop.is_set():
            coroutine.close()
            raise Closed("the relay was closed")
        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise Closed("the relay was closed") from None
        finally:
            future.cancel()

    def hold(self) -> None:
        with self._lock:
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and not self._stop.is_set():
                self.loop.call_soon_threadsafe(self._stop.set)
                self._thread.join()


class Producer:
    """See ``trilane.Producer``. Writes are sent in the background, whatever comes next."""

    def __init__(self, portal: _Portal, inner: producer.Producer) -> None:
        self._portal = portal
        self._inner = inner
        self._handed_over: deque[Data] = deque()
        self._handed_over_bytes = 0
        self._woken = False
        self._writing: asyncio.Task[None] | None = None

    @property
    def stream(self) -> str:
        return self._inner.stream

    @property
    def epoch(self) -> int | None:
        return self._inner.epoch

    @property
    def incarnation(self) -> int | None:
        return self._inner.incarnation

    @property
    def stored(self) -> int:
        return self._inner.stored

    def __enter__(self) -> Self:
        self._portal.hold()
        try:
            self._portal.call(self._inner.__aenter__())
        except BaseException:
            self._portal.release()
            raise
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self._portal.call(self._inner.leave(error, self._drained))
        except Exception:
            raise
        except BaseException as interruption:
            self._portal.call(self._inner.abandon(interruption, self._drained))
            raise
        finally:
            self._portal.release()

    def write(self, data: Data) -> None:
        inner = self._inner
        inner.check(data)
        # A copy, if the caller could change it before it is sent.
        self._handed_over.append(data if isinstance(data, str) else bytes(data))
        self._handed_over_bytes += len(data) + _PER_WRITE
        if self._handed_over_bytes > _HANDOVER_BYTES or inner.error:
            self._handed_over_bytes = 0
            self._portal.call(self._drained())
            if inner.error:
                raise inner.error
        elif not self._woken:
            self._woken = True
            self._portal.loop.call_soon_threadsafe(self._start_writing)

    def _start_writing(self) -> asyncio.Task[None]:
        self._woken = False
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write_all())
        return self._writing

    async def _write_all(self) -> None:
        while self._handed_over:
            # A producer keeps its failure, and adds each later write to what is unconfirmed.
            with contextlib.suppress(TrilaneError):
                while self._handed_over:
                    await self._inner.write(self._handed_over.popleft())

    async def _drained(self) -> None:
        await asyncio.shield(self._start_writing())

    def flush(self) -> None:
        self._portal.call(self._drained())
        self._portal.call(self._inner.flush())

    def end(self, status: str = Status.COMPLETED, exit_code: int | None = None) -> None:
        self._portal.call(self._drained())
        self._portal.call(self._inner.end(status, exit_code))


class Subscription(subscription.Position):
    """See ``trilane.Subscription``."""

    def __init__(self, portal: _Portal, inner: subscription.Subscription) -> None:
        self._call = portal.call
        self._reading = inner._reading

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        while (chunk := self._reading.take()) is None:
            if not self._call(self._reading.fill()):
                raise StopIteration
        return chunk

    def batches(self) -> Iterator[list[Chunk]]:
        while self._call(self._reading.fill()):
            yield self._reading.take_batch()

    def as_bytes(self) -> Iterator[bytes]:
        while self._call(self._reading.fill()):
            if data := self._reading.take_bytes():
                yield data
        if data := self._reading.last_bytes():
            yield data
            self.checkpoint()

    def checkpoint(self) -> None:
        self._call(self._reading.checkpoint())

    def __enter__(self) -> Self:
        self._call(self._reading.open())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._call(self._reading.close(wait=kind is None))


def _twin(
    method: Callable[Concatenate[relay.Relay, P], T], wrap: Callable[[_Portal, T], W]
) -> Callable[Concatenate["Relay", P], W]:
    """A method with the async one's arguments, whose result is wrapped."""

    def twin(self: "Relay", /, *args: P.args, **kwargs: P.kwargs) -> W:
        return wrap(self._open_portal, method(self._inner, *args, **kwargs))

    twin.__doc__ = method.__doc__
    return twin


class Relay:
    """See ``trilane.Relay``. Threads may share it, but not a producer or a subscription."""

    def __init__(self, inner: relay.Relay) -> None:
        self._inner = inner
        self._portal: _Portal | None = None
        self.options = inner.options

    @property
    def _open_portal(self) -> _Portal:
        if self._portal is None:
            raise Closed("the relay is not open; use it in a `with` block")
        return self._portal

    def __enter__(self) -> Self:
        self._portal = _Portal()
        try:
            self._portal.call(self._inner.__aenter__())
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        portal, self._portal = self._portal, None
        if portal:
            try:
                portal.call(self._inner.close())
            finally:
                portal.release()

    produce = _twin(relay.Relay.produce, Producer)
    subscribe = _twin(relay.Relay.subscribe, Subscription)

    def streams(self, prefix: str = "") -> Iterator[StreamInfo]:
        return (StreamInfo.from_wire(entry) for page in self.pages(prefix) for entry in page)

    def pages(self, prefix: str = "") -> Iterator[list[Payload]]:
        pages = self._inner.pages(prefix)

        async def next_page() -> list[Payload] | None:
            return await anext(pages, None)

        while (page := self._open_portal.call(next_page())) is not None:
            yield page


def _blocking(connect: Callable[P, relay.Relay]) -> Callable[P, Relay]:
    def blocking_connect(*args: P.args, **kwargs: P.kwargs) -> Relay:
        """A relay, to be used with ``with``. See ``trilane.connect``."""
        return Relay(connect(*args, **kwargs))

    return blocking_connect


connect = _blocking(relay.connect)
