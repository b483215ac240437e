"""Workers and their server, killed between any two steps."""

import asyncio
import contextlib
import json

import pytest

import trilane
from tests.support.reading import listed, texts
from trilane import Commit

pytestmark = pytest.mark.both_stores

TOKEN = "the-dying-workers-token"


def done_with(message):
    commit = Commit().append(f"done/{message.inbox}", message.body).send("outbox", message.body)
    return commit.put("latest", message.inbox, message.body).ack(message)


async def check(relay, expected):
    """Each message took effect once, everywhere, and the log has each commit once."""
    for inbox, bodies in expected.items():
        assert await texts(relay, f"done/{inbox}") == bodies
        assert (await relay.records.get("latest", inbox)).value == bodies[-1]
    everything = sorted(body for bodies in expected.values() for body in bodies)
    assert sorted(m.body for m in await listed(relay.inboxes.messages())) == everything
    log = [json.loads(entry)["steps"] for entry in await texts(relay, "$commits")]
    assert sum(steps[-1]["do"] == "ack" for steps in log) == len(everything)


@pytest.mark.parametrize("with_server", [False, True])
@pytest.mark.parametrize("steps", range(1, 6))
async def test_a_worker_dies_after_any_step(server, clock, steps, with_server):
    async with server.relay() as relay:
        sent = [await relay.inboxes.send("job/1", body) for body in "ab"]
        a, b = (
            trilane.Message(*one[:2], body, *[None] * 6)
            for one, body in zip(sent, "ab", strict=True)
        )
        held = {"lease": "$inbox/job/1", "token": TOKEN}
        script = [
            ("claim", {"prefix": "job/", "token": TOKEN, "ttl": 5}),
            ("commit", {"steps": done_with(a).steps, "leases": [held | {"generation": 1}]}),
            ("receive", {"inbox": "job/1", "token": TOKEN}),
            ("commit", {"steps": done_with(b).steps, "leases": [held | {"generation": 1}]}),
            ("release", held),
        ]
        worker = await server.wire()
        for op, fields in script[:steps]:
            assert (await worker.ask(op, **fields))["op"] != "error"
        worker.abort()
        if with_server:
            await server.crash()
        await clock.advance(6)
        await server.services.committer.settled()
        while claim := await relay.inboxes.claim("job/", wait=0):
            await claim.commit(done_with(claim.messages[0]), release=True)
        await check(relay, {"job/1": ["a", "b"]})


async def test_the_server_dies_or_loses_power_at_any_write(victim, pytestconfig):
    expected, sending = {f"job/{n}": [] for n in range(4)}, True

    async def send(relay, inbox):
        while sending:
            expected[inbox].append(body := f"{inbox} {len(expected[inbox])}")
            await relay.inboxes.send(inbox, body, max_attempts=1000)

    async def work(relay):
        while sending or await listed(relay.inboxes.messages("job/")):
            if claim := await relay.inboxes.claim("job/", ttl=0.5, wait=0.2):
                with contextlib.suppress(trilane.Fenced):
                    await claim.commit(done_with(claim.messages[0]), release=True)

    def die_again_and_again():
        victim.kill()
        for number in range(pytestconfig.getoption("kills") // 3):
            if number % 2 == 0:
                victim.disk.cut_power(victim.random, 0.5)
            victim.launch(moment="start", changes=victim.random.randint(20, 400))
            victim.popen.wait(30)
        victim.start()

    async with trilane.connect(victim.url, token=victim.token) as relay:
        async with asyncio.TaskGroup() as group:
            for inbox in expected:
                group.create_task(send(relay, inbox))
                group.create_task(work(relay))
            await asyncio.to_thread(die_again_and_again)
            sending = False
        await check(relay, expected)
    assert min(map(len, expected.values())) > 3
