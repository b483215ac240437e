"""Random graphs, with workers and the server killed at random."""

import asyncio
import contextlib
import random

import pytest

import trilane
from tests.support.graphs import conflict, events, random_tasks
from tests.support.processes import spawn
from tests.support.reading import listed

pytestmark = pytest.mark.both_stores

FINISHED = {"succeeded", "failed", "blocked", "cancelled"}
TTL = 0.4


def check(given, log, accepted):
    """``accepted`` has the attempts whose workers were told that their success counts."""
    tasks, status, running, undone = {task["id"]: task for task in given}, {}, {}, []
    succeeded = []
    for event in (event for event in log if "task" in event):
        id, now = event["task"], event["status"]
        assert status.get(id) not in FINISHED
        attempt = running.pop(id, None)
        if now == "running" and id.endswith(":undo"):
            assert not running
        elif now == "running":
            assert all(status[needed] == "succeeded" for needed in tasks[id]["after"])
            assert all(status[needed] in FINISHED for needed in tasks[id]["afterAny"])
            assert not [other for other in running if conflict(tasks[id], tasks[other])]
        if now == "running":
            running[id] = event["attempt"]
        elif now in FINISHED and id.endswith(":undo"):
            undone.append(id.removesuffix(":undo"))
        elif now == "succeeded":
            succeeded.append(id)
        if now == "succeeded" and "by" not in event:
            assert attempt == event["attempt"]
            accepted.discard((id, attempt))
        status[id] = now
    assert not accepted
    assert {status[id] for id in tasks} <= FINISHED
    due = [id for id in reversed(succeeded) if "undo" in tasks[id]]
    assert undone == ([] if log[-1]["run"] == "succeeded" else due)


async def work(rng, accepted, late):
    """One that dies leaves its claim, and offers its result only after its lease has lapsed."""
    async with trilane.connect(connect_within=None) as relay:

        async def come_back(task):
            async for chunk in relay.subscribe("r"):
                if (
                    f'"task":"{task.id}"' in chunk.text
                    and f'"attempt":{task.attempt},"e' in chunk.text
                ):
                    break
            with pytest.raises(trilane.Fenced):
                await task.finish()
            late.append(task.id)

        async with asyncio.TaskGroup() as dead:
            while task := await relay.tasks.claim("r", ttl=TTL):
                if (fate := rng.random()) < 0.12:
                    dead.create_task(come_back(task))
                    continue
                with contextlib.suppress(trilane.Fenced, trilane.Cancelled):
                    async with task:
                        await asyncio.sleep(rng.random() / 10)
                        await task.finish("bad luck" if fate > 0.85 else None)
                        if fate <= 0.85:
                            accepted.add((task.id, task.attempt))


async def upset(relay, process, rng, cancels):
    for round in range(1000):
        with spawn("tasks", "work", "r", "--ttl", str(TTL), stdout=None, stderr=None):
            await asyncio.sleep(0.3 + rng.random() / 2)
        if round < 3:
            await asyncio.to_thread(process.crash)
        if round == 1 and cancels:
            await relay.tasks.cancel("r", grace=TTL)
        async for task in relay.tasks.list("r", status="in-doubt"):
            await relay.tasks.settle("r", task.id, rng.choice(["succeeded", "failed", "retry"]))
        if (await relay.tasks.run("r")).ended_at:
            return


@pytest.mark.parametrize("seed", range(4))
async def test_random_graphs_keep_their_rules_and_end(process, seed):
    rng, accepted, late = random.Random(seed), set(), []
    given = random_tasks(rng, 50)
    for task in given:
        task["retry"] = {"attempts": rng.choice([2, 9, 9, 9]), "delay": 0.02}
        if rng.random() < 0.5:
            task["command"] = ["sleep", "0.05"]
        if rng.random() < 0.3:
            task["undo"] = ["true"]
        elif rng.random() < 0.1:
            task["repeatable"] = False
    async with trilane.connect() as relay:
        await relay.tasks.submit({"run": "r", "tasks": given})
        workers = [work(random.Random(rng.random()), accepted, late) for _ in range(4)]
        await asyncio.gather(upset(relay, process, rng, cancels=seed == 3), *workers)
        check(given, await events(relay), accepted)
        for id in late:
            assert "lost" in [one.outcome for one in await listed(relay.tasks.attempts("r", id))]
