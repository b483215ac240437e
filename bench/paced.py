"""Workloads that send on a schedule, whether or not the server keeps up.

Latency runs from the time at which a chunk was planned to be sent, so a stall counts against every
chunk that it held up.
"""

import asyncio
import random
import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import machine, texts
from .meter import Figures, Meter, percentiles
from .systems.nodes import Nodes
from .systems.system import System
from .systems.trilane import Trilane


@dataclass(frozen=True)
class Fleet:
    agents: int = 500
    #: Viewer n follows agent n, wrapping round.
    viewers: int = 500
    #: Chunks a second from each agent, and their size.
    rate: float = 20
    size: int = 40
    seconds: float = 10
    #: How many connections the agents share, and the viewers too. By default, one each.
    connections: int | None = None
    per_write: int = 1
    kind: str = "filler"
    prefix: str = "agent"

    @property
    def names(self) -> list[str]:
        return [f"{self.prefix}{number}" for number in range(self.agents)]

    @property
    def writes(self) -> int:
        """From each agent."""
        return max(round(self.rate * self.seconds / self.per_write), 1)

    @property
    def chunks(self) -> int:
        """From each agent."""
        return self.writes * self.per_write

    def groups(self, members: int) -> list[Sequence[int]]:
        count = min(self.connections or members, members)
        return [range(first, members, count) for first in range(count)]


class Run:
    def __init__(self, system: System, fleet: Fleet) -> None:
        self._system, self._fleet = system, fleet
        self._variants = texts.variants(fleet.chunks, fleet.size, fleet.kind, fleet.agents)
        self.latencies = array("d")
        self._period = fleet.per_write / fleet.rate
        draw = random.Random(3)
        #: When in each period each agent writes. They take turns in this order.
        self._phases = sorted(draw.uniform(0, self._period) for _ in range(fleet.agents))
        self._start = 0.0
        self._outstanding = fleet.agents * fleet.writes + fleet.viewers
        self._done = asyncio.get_running_loop().create_future()

    async def connect(self) -> None:
        system, fleet, names = self._system, self._fleet, self._fleet.names
        await system.create(names)
        self._agents = [None] * fleet.agents
        for group in fleet.groups(fleet.agents):
            producer = await system.producer([names[agent] for agent in group])
            producer.acked = self._one_less
            for index, agent in enumerate(group):
                self._agents[agent] = producer, index, self._variants[agent % texts.VARIANTS]
        variants = list(map(system.expect, self._variants))
        for group in fleet.groups(fleet.viewers):
            agents = [viewer % fleet.agents for viewer in group]
            expected = [variants[agent % texts.VARIANTS] for agent in agents]
            await system.viewer([names[agent] for agent in agents], expected, self._timer(agents))

    def _one_less(self) -> None:
        self._outstanding -= 1
        if not self._outstanding:
            self._done.set_result(None)

    def _timer(self, agents: list[int]) -> Callable[[int, int], None]:
        seen, per_write, total = [0] * len(agents), self._fleet.per_write, self._fleet.chunks

        def arrived(index: int, count: int) -> None:
            now = time.perf_counter() - self._start - self._phases[agents[index]]
            for write in range(seen[index], count // per_write):
                self.latencies.append(now - write * self._period)
            seen[index] = count // per_write
            if count == total:
                self._one_less()

        return arrived

    async def send(self, exactly: bool, progress: Callable[[], object]) -> None:
        """The loop's timers are only good to a millisecond. To be ``exactly`` on time, it spins."""
        self._start, per_write = time.perf_counter() + 0.01, self._fleet.per_write
        early = 0.002 if exactly else 0
        for write in range(self._fleet.writes):
            start = write * per_write
            for phase, (producer, index, chunks) in zip(self._phases, self._agents, strict=True):
                data = producer.encode(index, start, chunks[start : start + per_write])
                due = self._start + write * self._period + phase
                while (wait := due - time.perf_counter()) > 0:
                    if wait > early:
                        await asyncio.sleep(max(wait - early, 0.001))
                producer.write(data)
            progress()
            await asyncio.sleep(0)
        await self._done


async def run(
    system: System, fleet: Fleet, exactly: bool = False, progress=lambda: None
) -> Figures:
    load = Run(system, fleet)
    await load.connect()
    with Meter(system) as meter:
        await load.send(exactly, progress)
    count = fleet.agents * fleet.chunks
    # The last write comes before the end of its period, which still counts.
    seconds = max(meter.seconds, fleet.chunks / fleet.rate)
    return {
        "chunks": count,
        "rate": count / seconds,
        "deliveries": fleet.viewers * fleet.chunks / seconds,
        "per_cpu": count / meter.server_cpu,
        **percentiles(load.latencies or [0]),
        **meter.loads(),
    }


async def gateway(system: System, scale: float, packed: bool = False) -> Figures:
    """If ``packed``, a peer gets one stream for each connection, and knows nothing of agents."""
    if packed and system.name != Trilane.name:
        return await run(system, Fleet(10, 10, rate=1000, seconds=10 * scale))
    return await run(system, Fleet(seconds=10 * scale, connections=10))


async def lone(system: System, scale: float) -> Figures:
    figures = await run(system, Fleet(1, 1, rate=50, seconds=4 * scale), exactly=True)
    return figures | {"beyond_fsync": figures["p50"] - machine.fsync_ms(system.folder)}


async def fleet(system: System, scale: float) -> Figures:
    """Long enough to include what a server does with older chunks, such as Trilane's sealing."""
    load = Fleet(seconds=40 * scale)
    before = system.process.io_counters().write_bytes
    figures = await run(system, load)
    written = system.process.io_counters().write_bytes - before
    await system.stop()
    at_rest = sum(file.stat().st_size for file in system.data.rglob("*") if file.is_file())
    count = figures["chunks"]
    return figures | {"written": written / count, "at_rest": at_rest / (count * load.size)}


async def fleet_on_nodes(system: Nodes, scale: float) -> Figures:
    """Half the usual fleet, since two nodes and a database share the machine. Both nodes write."""
    system.spread = True
    before = system.database_seconds()
    figures = await run(system, Fleet(250, 250, seconds=40 * scale))
    return figures | {"database": figures["chunks"] / (system.database_seconds() - before + 0.01)}
