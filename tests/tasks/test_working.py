import asyncio
import random

import pytest

import trilane
from tests.support.clock import until
from tests.support.graphs import claim_all, conflict, events, graph, random_tasks, statuses
from tests.support.reading import listed, status, waiting
from trilane.coordination.runs import places

pytestmark = pytest.mark.both_stores

UNDO = {"undo": ["undo"]}
TOKEN = "a-workers-own-token"


async def test_after_needs_success_and_after_any_only_an_end(server, relay, tasks):
    once = {"retry": {"attempts": 1}}
    await tasks.submit(
        graph(a=once, b={"after": ["a"]}, c={"after": ["b"]}, d={"afterAny": ["a", "c"]}, e={})
    )
    claimed = await claim_all(relay)
    assert [*claimed] == ["a", "e"]
    assert await claimed["a"].finish("broken") == "failed"
    await (await tasks.claim("r")).finish()
    assert (await tasks.run("r")).status == "running"
    await claimed["e"].finish()
    assert await tasks.claim("r") is None
    assert [*(await statuses(relay)).values()] == ["failed", *["blocked"] * 2, *["succeeded"] * 2]
    assert ((await tasks.run("r")).status, await status(server, "r")) == ("failed", "failed")


@pytest.mark.parametrize("seed", range(6))
async def test_each_claim_is_the_best_task_that_can_run(relay, tasks, seed, monkeypatch):
    monkeypatch.setattr(places, "_MOST_ENTRIES", 6 if seed % 2 else 512)
    rng = random.Random(seed)
    given = random_tasks(rng, 80)
    for task in rng.sample(given, 30):
        task["command"] = ["true"]
    await tasks.submit({"run": "r", "tasks": given})
    left, running, done = {task["id"]: task for task in given}, {}, set()
    while left or running:
        only = rng.choice([None, "commands", "inputs"])
        able = [
            task
            for task in left.values()
            if done.issuperset(task["after"] + task["afterAny"])
            and only in (None, "commands" if "command" in task else "inputs")
            and not any(conflict(task, other) for other in running.values())
        ]
        claimed = await tasks.claim("r", only=only, wait=0)
        best = max(able, key=lambda task: task["priority"], default={"id": None})
        assert (claimed and claimed.id) == best["id"]
        if claimed:
            running[claimed] = left.pop(claimed.id)
        if running and (not claimed or rng.random() < 0.3):
            del running[task := rng.choice([*running])]
            await task.finish()
            done.add(task.id)
    assert (await tasks.run("r")).status == "succeeded"


async def test_a_claim_gets_past_any_number_of_tasks_that_cannot_run(relay, tasks):
    await tasks.submit(graph(**{f"t{n}": {"writes": ["x"]} for n in range(400)}, free={}))
    assert [*await claim_all(relay)] == ["t0", "free"]


async def test_waiting_workers_are_woken_by_a_result_and_by_the_end(server, relay, tasks):
    await tasks.submit(graph(a={}, b={"after": ["a"]}, c={"after": ["a"]}))
    first = await tasks.claim("r")
    workers = [asyncio.create_task(tasks.claim("r")) for _ in range(5)]
    await until(lambda: waiting(server) == 5)
    await first.finish()
    results = []
    for worker in asyncio.as_completed(workers):
        results.append((task := await worker) and await task.finish())
    assert results == ["succeeded"] * 2 + [None] * 3


async def test_retries_wait_1_s_doubling_to_30_and_each_attempt_is_recorded(server, clock):
    async with server.relay(keepalive=1000) as relay:
        await relay.tasks.submit(graph(a={"retry": {"attempts": 8}}, b={"after": ["a"]}))
        for number, delay in enumerate([1, 2, 4, 8, 16, 30, 30, None], 1):
            task = await relay.tasks.claim("r", holder="w")
            assert (task.attempt, task.generation) == (number, number)
            result = await task.finish(f"e{number}", exit_code=number, artifacts={"log": number})
            assert result == ("delayed" if delay else "failed")
            await clock.advance((delay or 1) + 0.01, step=0.5)
        attempts = await listed(relay.tasks.attempts("r", "a"))
        log = [event for event in await events(relay) if event.get("task") == "a"]
    assert [one[:5] for one in attempts] == [
        (n, "failed", n, f"e{n}", {"log": n}) for n in range(1, 9)
    ]
    waits = [b["at"] - a["at"] for a, b in zip(log[2::3], log[3::3], strict=False)]
    assert [wait // 1000 for wait in waits] == [1, 2, 4, 8, 16, 30, 30]


async def test_a_task_has_three_attempts_by_default_and_a_lapse_is_one(relay, tasks, clock):
    await tasks.submit(graph(a={}))
    late = []
    while task := await tasks.claim("r", ttl=1):
        for earlier in late:
            with pytest.raises(trilane.Fenced):
                await earlier.finish()
        late.append(task)
        await clock.advance(1.1)
    with pytest.raises(trilane.Fenced):
        await late[-1].finish()
    assert [one.outcome for one in await listed(tasks.attempts("r", "a"))] == ["lost"] * 3
    assert await statuses(relay) == {"a": "failed"}


async def test_a_later_attempts_output_fences_an_earlier_ones(relay, tasks, clock):
    async with relay.produce("r/a", incarnation=50):
        await tasks.submit(graph(a={}))
    late = await tasks.claim("r", ttl=1)
    await clock.advance(1.1)
    task = await tasks.claim("r")
    async with relay.produce(task.stream, incarnation=task.generation):
        with pytest.raises(trilane.Fenced):
            await relay.produce(late.stream, incarnation=late.generation).open()
    assert task.generation == 52


async def test_a_block_renews_its_lease_and_its_way_of_ending_is_the_result(relay, tasks, clock):
    await tasks.submit(graph(a={"retry": {"delay": 0}}))
    with pytest.raises(KeyError):
        async with await tasks.claim("r"):
            raise KeyError("k")

    async def stopped():
        async with await tasks.claim("r"):
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    await asyncio.wait([asyncio.create_task(stopped())])
    async with await tasks.claim("r", ttl=3) as task:
        for _ in range(10):
            await clock.advance(1)
            await task.commit(trilane.Commit().put("progress", "a", 1))
    assert [(a.outcome, a.error) for a in await listed(tasks.attempts("r", "a"))] == [
        ("failed", "KeyError: 'k'"),
        ("lost", "its worker was stopped"),
        ("succeeded", None),
    ]


async def test_a_claim_that_is_given_back_untouched_is_no_attempt(relay, tasks):
    await tasks.submit(graph(a={"repeatable": False}))
    await (await tasks.claim("r")).release(untouched=True)
    assert (await tasks.claim("r")).attempt == 1


async def test_a_claim_and_a_result_can_be_sent_again(server, tasks):
    await tasks.submit(graph(a={"retry": {"delay": 0}}, b={"after": ["a"]}))
    wire = await server.wire()
    claims = [await wire.ask("claim-task", run="r", token=TOKEN, again=True) for _ in "12"]
    assert [(claim["task"]["id"], claim["attempt"]) for claim in claims] == [("a", 1)] * 2
    result = {"run": "r", "task": "a", "token": TOKEN, "attempt": 1, "error": "e"}
    assert (await wire.ask("finish-task", **result))["status"] == "ready"
    await tasks.claim("r")
    assert (await wire.ask("finish-task", **result))["status"] == "running"
    assert (await wire.ask("finish-task", **result | {"error": None}))["code"] == "fenced"


@pytest.mark.parametrize(
    ("outcome", "then"),
    [("succeeded", "ready"), ("failed", "blocked"), ("retry", "pending")],
)
async def test_a_task_that_is_not_safe_to_repeat_waits_in_doubt(relay, tasks, clock, outcome, then):
    await tasks.submit(graph(a={"repeatable": False}, b={"after": ["a"]}))
    await tasks.claim("r", ttl=1)
    with pytest.raises(trilane.Conflict, match="not in doubt"):
        await tasks.settle("r", "a", outcome)
    await clock.advance(5)
    assert await tasks.claim("r", wait=0) is None
    assert await statuses(relay) == {"a": "in-doubt", "b": "pending"}
    assert await tasks.settle("r", "a", outcome) == await tasks.settle("r", "a", outcome)
    assert (await statuses(relay))["b"] == then
    assert (await listed(tasks.attempts("r", "a")))[0][-2:] == (outcome, "$root")


async def test_a_task_that_is_not_safe_to_repeat_fails_at_its_first_failure(tasks):
    await tasks.submit(graph(a={"repeatable": False}))
    assert await (await tasks.claim("r")).finish("e") == "failed"


async def test_a_paused_run_lets_nothing_begin_also_after_a_crash(server, relay, tasks):
    await tasks.submit(graph(a={}, b={}))
    running = await tasks.claim("r")
    assert (await tasks.pause("r")).status == "paused"
    await server.crash()
    worker = asyncio.create_task(tasks.claim("r", only="inputs"))
    await running.finish()
    await until(lambda: waiting(server))
    await tasks.resume("r")
    assert (await worker).id == "b"


async def undo_all(relay, failing=()):
    order = []
    while task := await relay.tasks.claim("r"):
        assert await relay.tasks.claim("r", wait=0) is None
        order.append((task.id, task.command))
        await task.finish("e" if task.id in failing else None, retry=False)
    return order


async def test_a_failed_run_undoes_what_succeeded_in_reverse_and_once(server, relay, tasks):
    await tasks.submit(graph(a=UNDO, b=UNDO, plain={}, c=UNDO, bad=UNDO))
    claimed = await claim_all(relay)
    await claimed["bad"].finish("e", retry=False)
    for id in ("b", "plain", "c", "a"):
        await claimed[id].finish()
    assert (await tasks.run("r")).status == "undoing"
    await server.crash()
    assert await undo_all(relay, ["c:undo"]) == [(f"{id}:undo", ["undo"]) for id in "acb"]
    undone = {task.id: task.undo for task in await listed(tasks.list("r"))}
    assert undone == {"a": "succeeded", "b": "succeeded", "c": "failed", "bad": None, "plain": None}
    assert (await tasks.run("r"))[1:4] == ("failed", 5, {"succeeded": 4, "failed": 1})


async def test_a_cancel_stops_what_runs_and_only_then_undoes(server, relay, other, tasks, clock):
    await tasks.submit(graph(a=UNDO, heeds=UNDO, deaf=UNDO, quick=UNDO, later={"after": ["heeds"]}))
    claimed = await claim_all(relay, ttl=100)
    await claimed["a"].finish()

    async def heed():
        async with claimed["heeds"]:
            await asyncio.Event().wait()

    heeding = asyncio.create_task(heed())
    await until(lambda: waiting(server))
    assert (await other.tasks.cancel("r", grace=5)).status == "cancelling"
    with pytest.raises(trilane.Cancelled):
        await heeding
    await claimed["quick"].finish()
    await claimed["deaf"].renew()
    assert await tasks.claim("r", wait=0) is None
    await clock.advance(5.1)
    assert [id for id, _ in await undo_all(relay)] == ["quick:undo", "a:undo"]
    assert (await tasks.run("r"))[1:4] == ("cancelled", 5, {"succeeded": 2, "cancelled": 3})
    assert await status(server, "r") == "cancelled"


async def test_every_change_of_state_is_an_event_on_the_runs_stream(relay, tasks):
    await tasks.submit(graph(a={}, b={"after": ["a"]}))
    with pytest.raises(trilane.Conflict, match="tasks cancel"):
        await relay.cancel("r")
    for step in (tasks.pause, tasks.pause, tasks.resume):
        await step("r")
    while task := await tasks.claim("r"):
        await task.finish()
    told = [e.get("run") or f"{e['task']} {e['status']}" for e in await events(relay)]
    assert ", ".join(told) == (
        "running, a ready, b pending, paused, running, a running, a succeeded, b ready, "
        "b running, b succeeded, succeeded"
    )
    assert (await relay.describe("r")).status == "completed"


@pytest.mark.parametrize("upset", ["delete", "close"])
async def test_a_run_goes_on_whatever_is_done_to_its_stream(relay, tasks, http, upset):
    await tasks.submit(graph(a={}))
    await (
        http.delete("r") if upset == "delete" else http.post("r", headers={"Stream-Closed": "true"})
    )
    await (await tasks.claim("r")).finish()
    assert (await tasks.run("r")).status == "succeeded"


async def test_a_worker_needs_only_produce_under_the_run_and_cannot_submit(server, relay, tasks):
    await tasks.submit(graph(a={}))
    key = await relay.tokens.signing_key()
    token = trilane.mint_token(key, subject="w", prefixes="r/", rights=["produce"])
    async with server.relay(token=token) as worker:
        with pytest.raises(trilane.Refused, match="right submit"):
            await worker.tasks.submit(graph("r/more", b={}))
        async with await worker.tasks.claim("r") as task:
            await task.renew()
        assert (await worker.tasks.run("r")).status == "succeeded"


async def test_a_block_that_checks_is_cancelled_and_not_undone(relay, tasks):
    await tasks.submit(graph(a=UNDO))
    task = await tasks.claim("r")
    task.on_stop = lambda _: None

    async def work():
        async with task:
            await tasks.cancel("r")
            await until(lambda: task.cancelled)
            task.check()

    with pytest.raises(trilane.Cancelled):
        await work()
    assert await tasks.claim("r") is None
    assert await statuses(relay) == {"a": "cancelled"}


@pytest.mark.parametrize(("stream", "then"), [("r/a", "failed"), ("other", "delayed")])
async def test_cancelling_its_own_stream_fails_a_task_for_good(relay, tasks, stream, then):
    async def work():
        async with await tasks.claim("r"), relay.produce(stream):
            await relay.cancel(stream)
            await asyncio.Event().wait()

    await tasks.submit(graph(a={}))
    with pytest.raises(trilane.Cancelled):
        await work()
    assert await statuses(relay) == {"a": then}


async def test_an_attempt_has_one_result_and_an_exit_code_can_be_its_error(tasks):
    await tasks.submit(graph(a={}))
    task = await tasks.claim("r")
    with pytest.raises(trilane.Refused, match="by finishing it"):
        await task.commit(trilane.Commit().put("c", "r", 1), release=True)
    assert await task.finish(exit_code=3) == "delayed"
    with pytest.raises(trilane.Closed, match="over already"):
        await task.finish()


async def test_tasks_that_need_two_busy_paths_are_not_gone_through_at_each_turn(
    server, relay, tasks
):
    both = {f"both{n}": {"writes": ["a", "b", f"own{n}"], "priority": 1} for n in range(100)}
    await tasks.submit(
        graph(**{f"{path}{n}": {"writes": [path]} for n in range(20) for path in "ab"})
    )
    running = [*(await claim_all(relay)).values()]
    await tasks.submit(graph(**both))
    moves = []
    server.services.store.watch(lambda _, written: moves.extend(written.get("tasks-aside", ())))
    for _ in range(30):
        await running.pop(0).finish()
        running.append(await tasks.claim("r"))
    assert len(moves) < 400


async def test_a_token_that_is_used_again_finishes_only_its_own_attempt(server, tasks, clock):
    await tasks.submit(graph(a={"repeatable": False}))
    wire, place = await server.wire(), {"run": "r", "task": "a", "attempt": 1}
    await wire.ask("claim-task", run="r", token=TOKEN, ttl=1)
    await clock.advance(2)
    await wire.ask("settle-task", **place, outcome="retry")
    assert (await wire.ask("claim-task", run="r", token=TOKEN, ttl=1))["attempt"] == 2
    assert (await wire.ask("finish-task", **place, token=TOKEN))["code"] == "fenced"
    await clock.advance(2)
    assert (await wire.ask("settle-task", **place, outcome="retry"))["status"] == "in-doubt"


async def test_undos_can_be_held_and_called_off(relay, tasks):
    await tasks.submit(graph(a=UNDO, b=UNDO, bad={}))
    a, b, bad = (await claim_all(relay)).values()
    await tasks.pause("r")
    for task in (a, b, bad):
        await task.finish("e" if task is bad else None, retry=False)
    assert (await tasks.cancel("r")).status == "paused"
    assert (await tasks.cancel("r", undo=False)).status == "failed"
    assert [task.undo for task in await listed(tasks.list("r"))] == [None, "cancelled", None]


async def test_tasks_with_many_paths_are_claimed_a_few_to_a_commit(server, relay, tasks):
    await tasks.submit(graph(**{t: {"writes": [f"{t}{n}" for n in range(2000)]} for t in "abcd"}))
    leased = []
    server.services.store.watch(lambda _, written: leased.append(len(written.get("leases", ()))))
    claimed = await asyncio.gather(*(tasks.claim("r", wait=0) for _ in range(4)))
    assert await asyncio.gather(*(task.finish() for task in claimed)) == ["succeeded"] * 4
    assert max(leased) == 1
