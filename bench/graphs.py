"""Task graphs: submitting one, and workers that claim and finish all of it."""

import asyncio
import random
import time

from trilane import connect

from .meter import Figures
from .sockets import BenchError
from .systems.trilane import Trilane

_WORKERS = 32


def _build(count: int, rng: random.Random) -> list[dict]:
    """Each needs two earlier tasks, reads what they wrote, and writes a file of its own."""
    outputs = [f"out/{number % 50}/{number}.o" for number in range(count)]
    tasks = []
    for number in range(count):
        needs = rng.sample(range(number // 2), 2) if number >= 100 else []
        reads = ["include/", *(outputs[n] for n in needs)]
        tasks.append(
            {"after": [f"t{n}" for n in needs], "reads": reads, "writes": [outputs[number]]}
        )
    return tasks


def _contended(count: int, rng: random.Random) -> list[dict]:
    """All are ready at once, and each writes two of 40 files, so a tenth of all pairs conflict."""
    return [{"writes": [f"src/{n}.py" for n in rng.sample(range(40), 2)]} for _ in range(count)]


SHAPES = {"build": _build, "contended": _contended}


async def _one(
    system: Trilane, name: str, shape: str, count: int, workers: int
) -> tuple[float, float]:
    """The seconds to submit it, and to work it off."""
    tasks = SHAPES[shape](count, random.Random(count))
    given = [{"id": f"t{n}", "command": ["make", f"t{n}"], **t} for n, t in enumerate(tasks)]
    done, writing = set(), set()

    async def work() -> None:
        async with connect(system.url, token=system.token) as relay:
            while task := await relay.tasks.claim(name):
                own = tasks[int(task.id[1:])]
                if task.id in done or not done.issuperset(own.get("after", ())):
                    raise BenchError("a task was claimed twice, or before what it needs")
                if not writing.isdisjoint(own["writes"]):
                    raise BenchError("two tasks that conflict were running at once")
                writing.update(own["writes"])
                await asyncio.sleep(0)
                writing.difference_update(own["writes"])
                done.add(task.id)
                await task.finish()

    async with connect(system.url, token=system.token) as relay:
        started = time.perf_counter()
        await relay.tasks.submit({"run": name, "tasks": given})
        submitted = time.perf_counter()
        await asyncio.gather(*(work() for _ in range(workers)))
        worked = time.perf_counter()
        if (await relay.tasks.run(name)).counts != {"succeeded": count}:
            raise BenchError("not every task has succeeded")
    return submitted - started, worked - submitted


async def graph(system: Trilane, scale: float, shape: str) -> Figures:
    count = max(int(1000 * scale), 10)
    await _one(system, "warm-up", shape, count // 5, _WORKERS)
    few = await _one(system, "few", shape, count, 4)
    small = await _one(system, "small", shape, count, _WORKERS)
    large = await _one(system, "large", shape, 10 * count, _WORKERS)
    return {
        "submit": large[0],
        "rate": 10 * count / large[1],
        "few": count / few[1],
        "submit_ratio": large[0] / small[0] / 10,
        "work_ratio": large[1] / small[1] / 10,
    }
