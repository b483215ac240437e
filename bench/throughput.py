"""Workloads that go as fast as the server lets them."""

import asyncio
from collections.abc import Sequence

from trilane_protocol import jsontext

from . import texts
from .meter import Figures, Meter
from .systems.system import System
from .systems.trilane import Trilane

#: A write holds 250 chunks, or fewer if they would make it larger than this.
_WRITE_BYTES = 256 << 10
#: How much may be unacknowledged: this many writes, or fewer if they are large.
_WINDOW_WRITES = 128
_WINDOW_BYTES = 4 << 20


class Hose:
    """A producer of one stream, with its writes prepared, and viewers that take them."""

    def __init__(
        self, system: System, stream: str, chunks: Sequence[str], size: int, packed: bool = False
    ) -> None:
        """If ``packed``, a peer gets each write as one entry, and knows nothing of its chunks."""
        step = min(250, max(_WRITE_BYTES // size, 1))
        self._window = min(_WINDOW_WRITES, max(_WINDOW_BYTES // (size * step), 4))
        if packed and system.name != Trilane.name:
            starts = range(0, len(chunks), step)
            chunks, step = [jsontext.dumps(chunks[at : at + step]).decode() for at in starts], 1
        self._system, self._stream, self._chunks, self._per_write = system, stream, chunks, step
        self._expected = None
        self._sent = self._acked = 0
        self._stored = asyncio.get_running_loop().create_future()

    async def prepare(self) -> "Hose":
        await self._system.create([self._stream])
        self._producer = producer = await self._system.producer([self._stream])
        self._writes = [
            producer.encode(0, start, self._chunks[start : start + self._per_write])
            for start in range(0, len(self._chunks), self._per_write)
        ]
        self._expected = self._system.expect(self._chunks)
        self._acknowledges = producer.acked is not None
        producer.acked = self._on_ack
        return self

    async def watch(self) -> asyncio.Future:
        """Start a viewer. The future is done when it has everything."""
        done = asyncio.get_running_loop().create_future()
        total = len(self._chunks)

        def arrived(_: int, count: int) -> None:
            if not self._acknowledges:  # Then only a viewer can tell what is stored.
                while (
                    self._acked < self._sent
                    and min((self._acked + 1) * self._per_write, total) <= count
                ):
                    self._on_ack()
            if count == total:
                done.set_result(None)

        await self._system.viewer([self._stream], [self._expected], arrived)
        return done

    def _on_ack(self) -> None:
        self._acked += 1
        if self._acked == len(self._writes):
            self._stored.set_result(None)
        self._send()

    def _send(self) -> None:
        while self._sent < min(self._acked + self._window, len(self._writes)):
            self._producer.write(self._writes[self._sent])
            self._sent += 1

    async def pour(self) -> None:
        self._send()
        await self._stored


async def firehose(
    system: System,
    scale: float,
    count: int,
    size: int = 100,
    kind: str = "filler",
    viewers: int = 1,
    packed: bool = False,
) -> Figures:
    chunks = texts.chunks(max(int(count * scale), 4), size, kind)
    hose = await Hose(system, "hose", chunks, size, packed).prepare()
    watching = [await hose.watch() for _ in range(viewers)]
    with Meter(system) as meter:
        await asyncio.gather(hose.pour(), *watching)
    return {"rate": len(chunks) * viewers / meter.seconds, **meter.loads()}


async def replay(system: System, scale: float, count: int, packed: bool = False) -> Figures:
    chunks = texts.chunks(int(count * scale), 100)
    hose = await Hose(system, "hose", chunks, 100, packed).prepare()
    await hose.pour()
    await system.restart()
    with Meter(system) as meter:
        await (await hose.watch())
    return {"rate": len(chunks) / meter.seconds, **meter.loads()}
