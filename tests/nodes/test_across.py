"""Each feature, with its two ends on different nodes."""

import asyncio
from contextlib import asynccontextmanager

import pytest

import trilane
from tests.support.clock import until
from tests.support.http import TEXT, follow, streams_client
from tests.support.reading import listed, status, stored_with, texts, waiting
from tests.support.wire import close_code, frame, numbered
from trilane import Commit
from trilane_store.postgres import follower


@pytest.fixture
async def here(a):
    async with a.relay() as connected:
        yield connected


@pytest.fixture
async def there(b):
    async with b.relay() as connected:
        yield connected


@pytest.fixture
def deaf(monkeypatch):
    """No hint arrives, and nothing is looked for unless it is needed."""
    monkeypatch.setattr(follower.Follower, "_hinted", lambda *_: None)
    monkeypatch.setattr(follower, "_POLL_SECONDS", 600)


@pytest.mark.parametrize("size", [10, 20_000], ids=["in the log", "in segments"])
async def test_a_node_reads_a_batch_once_for_all_its_viewers(a, b, size):
    viewers, producer, reads = [await b.wire() for _ in range(10)], await a.wire(), []
    for viewer in viewers:
        await viewer.ask("subscribe", stream="s", credit=10**6)
    store, read = b.services.store, b.services.store._segments
    store._segments = lambda *place: reads.append(place) or read(*place)
    chunks = numbered(5, size=size)
    for seq, chunk in enumerate(chunks):
        await producer.produce("s", [chunk], seq=seq)
        assert [await viewer.chunks(1, seq) for viewer in viewers] == [[chunk]] * 10
    assert [offset for _, offset, _ in reads] == ([] if size == 10 else [0, 1, 2, 3, 4])


async def test_a_node_that_is_behind_catches_up_before_it_answers(deaf, a, b, here):
    await (await b.wire()).ask("subscribe", stream="s")  # So that it has a state in memory.
    await here.commit(Commit().append("s", ["one", "two"]))
    reply = await (await b.wire()).ask("subscribe", stream="s", from_=2)
    assert (reply["gap"], reply["offset"]) == (False, 2)
    await here.commit(Commit().append("s", "three"))
    async with streams_client(b.url, b.token) as http:
        assert (await http.get("s")).text == "onetwothree"


async def test_a_takeover_fences_and_steering_finds_the_producer(here, there):
    async def first_attempt():
        async with here.produce("s", input=True) as out:
            async for message in out.inputs():
                await out.write(message.text)

    viewer, first = there.subscribe("s"), asyncio.create_task(first_attempt())
    await anext(info async for info in there.watch("s") if info.status == "open")
    await there.send("s", "echo")
    assert (await anext(viewer)).text == "echo"

    async def second_attempt():
        async with there.produce("s"):
            await asyncio.Event().wait()

    second = asyncio.create_task(second_attempt())
    with pytest.raises(trilane.Fenced):
        await first
    await here.cancel("s")
    with pytest.raises(trilane.Cancelled):
        await second
    await listed(viewer)
    assert viewer.ending.status == "cancelled"


async def test_only_a_producer_that_is_on_no_node_is_abandoned(node):
    a, b, c = [await node(abandon_after=0.3) for _ in range(3)]
    first = await a.wire()
    for name in ("moves", "leaves"):
        await first.ask("open", stream=name, key="k")
    await (await c.wire()).ask("open", stream="dies with its node", key="k")
    await (await b.wire()).ask("open", stream="moves", key="k")
    first.abort()
    await c.stop()
    async with b.relay() as relay:
        for name in ("leaves", "dies with its node"):
            await listed(viewer := relay.subscribe(name))
            assert viewer.ending.status == "abandoned"
    moved = await a.services.store.stream("moves")
    assert (moved.status, moved.attempts) == ("open", 1)


async def test_presence_is_one_list_in_pages(a, b, here, there):
    for number in range(7):
        await (here if number % 3 else there).register(f"agent-{number}")
    moved = await a.wire()
    await moved.socket.send(frame({"instance": "agent-0", "capability": {}}, family=1))
    await moved.receive()
    moved.abort()
    await here.commit(Commit().append("s", ["x"] * 5))
    for server, start in [(a, 4), (b, 1), (a, 2)]:
        await (await server.wire()).ask("subscribe", stream="s", from_=start)
    wire, seen, after = await a.wire(), [], ""
    while after is not None:
        page = await wire.ask("list-agents", after=after, limit=2)
        seen, after = seen + page["agents"], page.get("after")
    assert [(one["instance"], one["connected"]) for one in seen] == [
        (f"agent-{number}", True) for number in range(7)
    ]
    assert sorted(viewer.lag for viewer in await listed(there.viewers())) == [1, 3, 4]
    slowest = (await wire.ask("list-viewers", slowest=True, limit=2))["viewers"]
    assert [viewer["lag"] for viewer in slowest] == [4, 3]


async def test_a_key_and_a_revocation_hold_everywhere_once_they_are_confirmed(deaf, here, b):
    key = await here.tokens.signing_key()
    token = trilane.mint_token(key, subject="s", prefixes="", rights="read")
    wire = await b.wire(token=token)
    assert await wire.ask("ping") == {"op": "pong"}
    await here.tokens.revoke(token)
    assert (await close_code(await b.wire(token=token)), await close_code(wire)) == (4401, 4401)


async def test_an_erasure_leaves_no_table_and_no_other_nodes_ring(a, b, here):
    behind = await b.wire()
    await behind.ask("subscribe", stream="s")
    await here.commit(Commit().append("s", ["kept", "SECRET"]))
    await until(lambda: b.services.hub.statistics().ring_bytes)
    assert stored_with(a, "SECRET")
    await here.erase("s", start=1, reason="leaked")
    assert (b.services.hub.statistics().ring_bytes, stored_with(a, "SECRET")) == (0, [])
    async with b.relay() as there:
        assert await texts(there, "s") == ["kept"]
    assert not b.services.store.lost.is_set()


async def test_waits_are_woken_and_a_timer_acts_once(b, here, there):
    asking = asyncio.create_task(there.ask("?", ["yes"], id="answered"))
    claiming = asyncio.create_task(there.inboxes.claim("jobs/"))
    await until(lambda: waiting(b) == 2)
    await here.decisions.answer("answered", "yes")
    await here.commit(Commit().send("jobs/1", "work"))
    assert (await asking, (await claiming).inbox) == ("yes", "jobs/1")
    asked = {"id": "late", "timeout": 0.05, "default": "no"}
    assert await asyncio.gather(*(r.ask("?", ["no"], **asked) for r in (here, there))) == ["no"] * 2
    assert sum("defaulted" in line for line in await texts(here, "$decisions")) == 1


async def test_racing_claims_give_each_message_to_one_worker(here, there):
    commit, taken = Commit(), []
    for number in range(60):
        commit.send(f"jobs/{number % 20}", number)
    await here.commit(commit)

    async def work(relay):
        while claim := await relay.inboxes.claim("jobs/", wait=0):
            async with claim:
                taken.extend(message.body for message in claim.messages)
                await claim.ack(*claim.messages)

    await asyncio.gather(*map(work, [here, there] * 3))
    assert sorted(taken) == list(range(60))


async def test_a_stream_that_is_followed_on_one_node_does_not_expire_on_another(a, b, clock):
    b.services.coordinator._timers["expiries"].close()  # So that it is the other's that acts.
    async with streams_client(b.url, b.token) as http:
        await http.put("s", headers=TEXT | {"Stream-TTL": "20"})
        async with follow(http, "s"):
            for _ in range(12):
                await clock.advance(5, step=5)
                for server in (a, b, a):
                    await server.services.committer.settled()
                    await server.services.store.catch_up()
            assert await status(a, "s") == "open"


@asynccontextmanager
async def outage(postgres, *servers):
    postgres.stop()
    try:
        await until(lambda: not any(one.services.store.reachable for one in servers))
        yield
    finally:
        postgres.start()
    await until(lambda: all(one.services.store.reachable for one in servers))


async def test_an_outage_uses_up_neither_a_ttl_nor_a_grace(postgres, a, clock):
    async with streams_client(a.url, a.token) as http:
        await http.put("followed elsewhere", headers=TEXT | {"Stream-TTL": "30"})
        await (producer := await a.wire()).ask("open", stream="moving", key="k")
        async with outage(postgres, a):
            producer.abort()
            await until(lambda: not a.services.coordinator.register.peers)
            await clock.advance(58)
        await clock.advance(10)
        while a.services.committer.failure:
            await clock.advance(1)
            await asyncio.sleep(0.01)
        assert [await status(a, name) for name in ("followed elsewhere", "moving")] == ["open"] * 2


async def test_a_node_without_the_database_sends_its_clients_away(postgres, a, clock):
    wire = await a.wire()
    async with streams_client(a.url, a.token) as http:
        await http.put("s", headers=TEXT)
        async with follow(http, "s"), outage(postgres, a):
            await clock.advance(7)
            assert await close_code(wire) == 1012
            await until(lambda: not a.services.hub.followed("s"))


async def test_nodes_that_both_miss_a_producer_do_not_leave_it_to_each_other(a, b, here, clock):
    await (producer := await a.wire()).ask("open", stream="s", key="k")
    producer.abort()
    await until(lambda: len(a.services.coordinator.register.peers) == 1)
    b.services.coordinator.producers.absences.begin("s")
    await clock.advance(61, step=61)
    await listed(viewer := here.subscribe("s"))
    assert viewer.ending.status == "abandoned"
