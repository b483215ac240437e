"""What many connections, and much stored data, cost. Trilane only."""

import asyncio
import random
import statistics
import time

from . import texts
from .commands import timed
from .meter import Figures
from .systems.system import Expected
from .systems.trilane import Trilane

_CHUNKS = 50
_IN_FLIGHT = 64


async def idle(system: Trilane, scale: float) -> Figures:
    count, nothing = int(10_000 * scale), [system.expect(())]
    before = system.memory()
    for start in range(0, count, 100):
        names = [f"idle/{number}" for number in range(start, min(start + 100, count))]
        await asyncio.gather(*(system.viewer([one], nothing, lambda *_: None) for one in names))
    return {"each": (system.memory() - before) / count / 1000}


def name(number: int) -> str:
    """A hundred streams to a folder, with folders made in no order."""
    return f"job/{number // 100 * 7919 % 10007:05}/{number % 100:02}"


async def fill(system: Trilane, numbers: range, variants: list[tuple[str, ...]]) -> None:
    producer = await system.producer([name(number) for number in numbers])
    room = asyncio.Semaphore(_IN_FLIGHT)
    producer.acked = room.release
    for index, number in enumerate(numbers):
        await room.acquire()
        producer.write(producer.encode(index, 0, variants[number % texts.VARIANTS]))
    for _ in range(_IN_FLIGHT):
        await room.acquire()


async def _reattach(system: Trilane, number: int, expected: list[Expected]) -> float:
    done = asyncio.Event()
    started = time.perf_counter()
    await system.viewer(
        [name(number)],
        [expected[number % texts.VARIANTS]],
        lambda _, n: n == _CHUNKS and done.set(),
    )
    await done.wait()
    return 1000 * (time.perf_counter() - started)


async def _probe(system: Trilane, streams: int, expected: list[Expected]) -> Figures:
    system.disconnect()
    system.process.kill()
    system.process.wait()
    start = await system.start()
    draw = random.Random(streams)
    reattach = [await _reattach(system, draw.randrange(streams), expected) for _ in range(300)]
    folders = [name(draw.randrange(streams))[:-2] for _ in range(5)]
    return {
        "start": start,
        "reattach": statistics.median(reattach),
        "ls": 1000 * statistics.median([await timed(system, "ls", one) for one in folders]),
        "memory": system.memory() / 1e6,
        "ls_all": await timed(system, "ls"),
    }


async def stored(system: Trilane, scale: float) -> Figures:
    """100,000 streams of 50 KB, beside the first tenth of them."""
    streams = int(100_000 * scale)
    variants = texts.variants(_CHUNKS, 1000, "source", streams)
    expected = list(map(system.expect, variants))
    await fill(system, range(streams // 10), variants)
    tenth = await _probe(system, streams // 10, expected)
    await fill(system, range(streams // 10, streams), variants)
    whole = await _probe(system, streams, expected)
    return whole | {f"{key}_ratio": whole[key] / tenth[key] for key in whole}
