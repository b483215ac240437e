"""A long run with connections and streams coming and going, to see that nothing builds up."""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import trilane

from .sockets import BenchError
from .systems.trilane import Trilane

_AGENTS = 40
#: How much the last quarter's peak may be above that of the second: a share, and an amount.
_SLACK = {"memory": (0.05, 2.0), "descriptors": (0.1, 10), "log": (0.25, 2.0)}


class Sample(NamedTuple):
    #: In MB, like the size of the write-ahead log.
    memory: float
    descriptors: int
    log: float


class Level(NamedTuple):
    name: str
    #: The peak in each quarter of the run.
    peaks: list[float]

    @property
    def level(self) -> bool:
        """The first quarter is for caches and rings to fill."""
        share, amount = _SLACK[self.name]
        return self.peaks[-1] <= self.peaks[1] * (1 + share) + amount


def levels(samples: list[Sample]) -> list[Level]:
    quarters = [samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4)]
    return [
        Level(name, [max(getattr(sample, name) for sample in quarter) for quarter in quarters])
        for name in Sample._fields
    ]


class Churn:
    def __init__(self, system: Trilane) -> None:
        self.counts = Counter()
        self._system = system
        self._draw = random.Random(1)
        self._numbers = itertools.count()

    def _connect(self) -> trilane.Relay:
        self.counts["connections"] += 1
        return trilane.connect(self._system.url, token=self._system.token)

    async def _produce(self, name: str, chunks: list[str]) -> None:
        async with self._connect() as relay, relay.produce(name) as out:
            for chunk in chunks:
                await out.write(chunk)
                await asyncio.sleep(0.02)

    async def _view(self, name: str, chunks: list[str], delay: float) -> None:
        """Drop off halfway, and come back by a cursor."""
        await asyncio.sleep(delay)
        seen = []
        for stop in (len(chunks) // 2, None):
            async with self._connect() as relay:
                async for chunk in relay.subscribe(name, cursor=f"after {delay}"):
                    if chunk.offset == stop:
                        break
                    seen.append(chunk.text)
        if seen != chunks:
            raise BenchError(f"a viewer of {name} did not get what was written")

    async def _misbehave(self) -> None:
        """Ask with a wrong token or half a request, and leave without a word."""
        self.counts["connections"] += 1
        _, writer = await asyncio.open_connection("127.0.0.1", self._system.port)
        writer.write(
            b"GET /metrics?token=wrong HTTP/1.1\r\nHost: x\r\n\r\n"[: self._draw.randrange(70)]
        )
        await asyncio.sleep(0.1)
        writer.transport.abort()

    async def agent(self) -> None:
        draw = self._draw
        while True:
            name = f"soak/{next(self._numbers)}"
            size = draw.choice([10, 10, 10, 200, 200, 8000])
            chunks = [f"{name} {n} ".ljust(size, ".") for n in range(draw.randint(2, 100))]
            await asyncio.gather(
                self._produce(name, chunks),
                self._view(name, chunks, 0),
                self._view(name, chunks, 1),
                self._misbehave(),
            )
            self.counts.update(streams=1, chunks=len(chunks))


async def run(system: Trilane, seconds: float, progress: Callable[[float], None]):
    """Return what was done, and how each measure developed."""
    await system.start()
    churn, samples, step = Churn(system), [], min(0.25, seconds / 20)
    log, started = system.data / "trilane.db-wal", time.monotonic()
    async with asyncio.TaskGroup() as group:
        agents = [group.create_task(churn.agent()) for _ in range(_AGENTS)]
        while (elapsed := time.monotonic() - started) < seconds or len(samples) < 4:
            await asyncio.sleep(step)
            process = system.process
            samples.append(
                Sample(system.memory() / 1e6, process.num_fds(), log.stat().st_size / 1e6)
            )
            progress(min(elapsed, seconds))
        for agent in agents:
            agent.cancel()
    return churn.counts, levels(samples)
