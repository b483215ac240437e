import asyncio

import pytest

import trilane
from tests.support.clock import until
from tests.support.proxy import Proxy
from tests.support.reading import becomes, listed, status, texts
from tests.support.wire import frame, numbered
from trilane import Commit

pytestmark = pytest.mark.both_stores


async def chatter(relay, name="s", **options):
    async with relay.produce(name, **options) as out:
        await out.write("started")
        await asyncio.Event().wait()


async def test_input_is_stored_comes_on_the_interactive_lane_and_again_until_acked(server, relay):
    async def reopen():
        wire = await server.wire()
        await wire.ask("open", stream="s", key="k", input=True, id=5)
        return wire

    wire = await reopen()
    await relay.send("s", "one\ud83d", id="1", sender="me")
    await relay.send("s", "one again", id="1", sender="me")
    await relay.resize("s", 30, 100)
    first, second = await wire.receive(), await wire.receive()
    assert (first.lane, first["id"], first["text"], second["size"]) == (
        1,
        5,
        "one\ud83d",
        [30, 100],
    )
    await wire.send("ack-input", stream="s", number=first["number"])
    await wire.ask("describe", stream="s")
    await server.crash()
    wire = await reopen()
    assert await wire.receive() == second
    assert await wire.rest() == []


async def test_the_client_gets_each_input_once_and_in_order_through_breaks(server, other):
    async with Proxy(server.port) as proxy, server.relay(proxy.url) as relay:
        async with relay.produce("s", input=True) as out:
            for text in numbered(200):  # More than the server sends ahead.
                await other.send("s", text)
            seen = []
            async for taken in out.inputs():
                seen.append(taken.text)
                if len(seen) % 45 == 0:
                    proxy.cut()
                if len(seen) == 200:
                    break
        assert seen == numbered(200)


async def test_input_is_refused_where_nobody_would_take_it(relay):
    with pytest.raises(trilane.NotFound):
        await relay.send("s", "x")
    async with relay.produce("s"):
        with pytest.raises(trilane.Refused, match="takes no input"):
            await relay.send("s", "x")
    with pytest.raises(trilane.Refused, match="has ended as completed"):
        await relay.send("s", "x")


async def test_input_and_a_cancel_never_reach_a_retry(server, relay, clock):
    old = await server.wire()
    await old.ask("open", stream="s", key="old", input=True)
    await relay.send("s", "for the first")
    assert await relay.cancel("s", grace=5, wait=False) == "open"
    async with relay.produce("s", input=True) as out:
        stale = await (await server.wire()).ask("cancel", stream="s", incarnation=1)
        assert stale["code"] == "fenced"
        await relay.send("s", "for the second")
        assert (await anext(out.inputs())).text == "for the second"
        await clock.advance(700, step=5)
    assert (await status(server, "s"), out.cancelled) == ("completed", False)
    assert await server.services.store.records("input", "", "", 9) == []


async def test_a_base_worker_is_sent_nothing_and_its_cancelled_stream_is_ended_for_it(
    server, relay, clock
):
    worker = await server.wire(extended=False)
    await worker.send("open", stream="s", key="k", incarnation=1, input=True)
    await worker.send("produce", stream="s", incarnation=1, chunk="mine")
    await becomes(server, "s", "open")
    await relay.send("s", "typed")
    cancelling = asyncio.create_task(relay.cancel("s"))
    while not (await server.services.store.stream("s")).cancel_at:
        await asyncio.sleep(0)
    await server.services.committer.settled()
    await clock.advance(9)
    assert (await worker.rest(), cancelling.done()) == ([], False)
    await clock.advance(2)
    assert await cancelling == "cancelled"
    assert (await worker.ask("produce", stream="s", incarnation=1, chunk="x"))["code"] == "ended"


async def test_12_a_viewer_that_leaves_changes_nothing_and_stop_reaches_everybody(
    server, relay, other
):
    agent = asyncio.create_task(chatter(relay))
    leaver, stayer = await server.wire(), other.subscribe("s")
    await leaver.ask("subscribe", stream="s", credit=9)
    await anext(stayer)
    await leaver.socket.close()
    assert (await other.describe("s")).status == "open"
    assert await other.cancel("s") == "cancelled"
    with pytest.raises(trilane.Cancelled):
        await agent
    for viewer in (stayer, other.subscribe("s")):
        await listed(viewer)
        assert viewer.ending.status == "cancelled"


async def test_a_cancelled_block_may_write_last_words_and_its_task_goes_on(relay, other):
    async def flood():
        async with relay.produce("s") as out:
            try:
                while True:
                    await out.write("x" * 1000)
            finally:
                await out.write("last words")

    async def agent():
        with pytest.raises(trilane.Cancelled):
            await flood()
        async with asyncio.timeout(5):
            return asyncio.current_task().cancelling()

    working = asyncio.create_task(agent())
    await anext(other.subscribe("s"))
    await other.cancel("s")
    assert await working == 0
    assert (await texts(other, "s"))[-1] == "last words"


@pytest.mark.parametrize("away", [2, 20, 100], ids=["in grace", "after it", "after abandonment"])
async def test_a_cancel_reaches_a_producer_that_is_reconnecting(server, other, clock, away):
    async with Proxy(server.port) as proxy, server.relay(proxy.url, retry_for=1000) as relay:
        agent = asyncio.create_task(chatter(relay))
        await anext(other.subscribe("s"))
        proxy.losing_requests = True
        proxy.cut()
        await clock.advance(away - 20)
        await other.cancel("s", wait=False)
        await clock.advance(min(away, 20))
        assert await status(server, "s") == ("open" if away == 2 else "cancelled")
        proxy.losing_requests = False
        proxy.cut()
        with pytest.raises(trilane.Cancelled):
            await agent
    assert await status(server, "s") == "cancelled"


async def test_a_cancel_goes_ahead_of_the_flood_that_it_stops(server):
    flood, stopper = await server.wire(), await server.wire()
    await flood.ask("open", stream="s", key="k", id=1)
    server.disk.ready.clear()
    for seq in range(60):
        await flood.send(
            "produce", stream="s", incarnation=1, seq=seq, chunks=["x" * 100_000], id=1
        )
    await flood.ask("ping")
    await stopper.send("cancel", stream="s")
    await stopper.ask("ping")
    server.disk.ready.set()
    acked = 0
    while (message := await flood.receive())["op"] == "ack":
        acked = message["seq"]
    assert (message["op"], message.lane, acked < 20) == ("cancel", 0, True)
    assert (await flood.ask("end", stream="s", incarnation=1, seq=60, status="cancelled"))["op"]
    await becomes(server, "s", "cancelled")


async def test_cancelling_what_has_no_producer(relay):
    await relay.commit(Commit().append("log", "x").append("done", "x", end="completed"))
    assert [await relay.cancel(name) for name in ("log", "done")] == ["cancelled", "completed"]


@pytest.mark.parametrize("extended", [True, False])
async def test_13_a_killed_producers_stream_is_abandoned_for_live_and_late_viewers(
    server, relay, clock, extended
):
    producer, live = await server.wire(extended), relay.subscribe("s")
    await producer.send("produce", stream="s", incarnation=1, chunk="a")
    await anext(live)
    await clock.advance(200, step=5)
    producer.abort()
    await until(lambda: len(server.roster.admitted) == 1)
    await clock.advance(58)
    assert await status(server, "s") == "open"
    await clock.advance(3)
    for viewer in (live, relay.subscribe("s")):
        await listed(viewer)
        assert viewer.ending.status == "abandoned"


async def test_the_grace_starts_afresh_with_the_server(server, clock):
    wire = await server.wire()
    for name in [*map(str, range(70)), "returns"]:
        await wire.ask("open", stream=name, key="k")
    await wire.ask("commit", steps=[{"do": "append", "stream": "log"}])
    wire.abort()
    await clock.advance(50)
    await server.crash()
    await clock.advance(50)
    await (await server.wire()).ask("open", stream="returns", key="k")
    assert await status(server, "0") == "open"
    await clock.advance(50 if server.store else 11)  # Nodes first have to find them missing.
    await becomes(server, "9", "abandoned")
    async with server.relay() as relay:
        still_open = await listed(relay.streams(status="open"))
    assert [info.stream for info in still_open] == ["log", "returns"]


@pytest.mark.parametrize("first", ["open", "produce", "end"])
async def test_a_producer_that_comes_back_reopens_its_stream_and_loses_nothing(
    server, clock, first
):
    producer, viewer = await server.wire(), await server.wire()
    await producer.ask("open", stream="s", key="k")
    await producer.produce("s", ["a"])
    await viewer.ask("subscribe", stream="s", from_=1, credit=9)
    await producer.socket.close()
    await clock.advance(61)
    assert (await viewer.receive())["status"] == "abandoned"
    producer = await server.wire()
    if first == "open":
        assert (await producer.ask("open", stream="s", key="k"))["seq"] == 1
    if first != "end":
        await producer.produce("s", ["a", "b"])
    await producer.ask("end", stream="s", incarnation=1, seq=2 - (first == "end"), status="failed")
    assert await viewer.receive() == {"op": "started", "stream": "s", "offset": 1, "incarnation": 1}
    assert first == "end" or await viewer.chunks(1, start=1) == ["b"]
    assert (await viewer.receive())["status"] == "failed"


async def test_a_half_open_connection_of_a_producer_that_has_reconnected_abandons_nothing(
    server, clock
):
    old, new = await server.wire(), await server.wire()
    for wire in (old, new):
        await wire.ask("open", stream="s", key="k")
    await old.socket.close()
    await clock.advance(100, step=5)
    assert await status(server, "s") == "open"


async def test_agents_and_viewers_are_listed(server, relay, clock):
    worker, viewer = await server.wire(extended=False), await server.wire()
    await worker.socket.send(frame({"instance": "w1", "capability": {"gpu": True}}, family=1))
    await worker.receive()
    for chunk in "abc":
        await worker.send("produce", stream="s", incarnation=1, chunk=chunk)
    await worker.rest()
    await viewer.ask("subscribe", stream="s", credit=1)
    await viewer.chunks(1)
    (agent,) = await listed(relay.agents("w"))
    assert (agent.connected, agent.capability, agent.streams) == (True, {"gpu": True}, ["s"])
    assert await listed(relay.viewers()) == [("s", "$root", "127.0.0.1", "bulk", 1, 2)]
    await worker.socket.send(frame({"instance": "w1"}, family=2))
    await asyncio.sleep(0.005)
    await worker.socket.close()
    await until(lambda: len(server.roster.admitted) == 2)
    (lost,) = await listed(relay.agents("w"))
    assert (lost.connected, lost.last_seen > agent.last_seen) == (False, True)
    await clock.advance(61)
    assert await listed(relay.agents()) == []


async def test_our_client_stays_registered_until_it_closes(server, other):
    async with server.relay() as relay:
        await relay.register("mine", {"tools": ["shell"]})
        await server.restart()
        await relay.records.get("c", "r")
        assert [agent.instance for agent in await listed(other.agents())] == ["mine"]
    assert await listed(other.agents()) == []


@pytest.mark.parametrize("family", [1, 2, 3])
async def test_another_identity_cannot_touch_an_instance(server, relay, family):
    await relay.register("mine", {"real": True})
    known = set(server.services.coordinator.register.peers)
    stranger = await server.wire()
    (peer,) = server.services.coordinator.register.peers - known
    peer.identity = "somebody else"
    await stranger.socket.send(frame({"instance": "mine", "capability": {}}, family=family))
    await stranger.ask("ping")
    agents = {agent.identity: agent.capability for agent in await listed(relay.agents())}
    assert agents == {"$root": {"real": True}} | ({"somebody else": {}} if family == 1 else {})


async def test_listings_filter_and_page(server, relay):
    wire = await server.wire()
    for number in range(2500):
        meta = {"team": "x", "rare": number % 1200 == 0}
        await wire.send("open", stream=f"s/{number:04}", key="k", meta=meta)
    for _ in range(2500):
        await wire.receive()
    await wire.ask("end", stream="s/1200", incarnation=1, seq=0, status="failed")

    async def names(*arguments, **options):
        return [info.stream[2:] for info in await listed(relay.streams(*arguments, **options))]

    assert await names(meta={"rare": True, "team": "x"}) == ["0000", "1200", "2400"]
    assert await names("s/1", status="failed") == ["1200"]
    assert await names(status="open", meta={"rare": True}) == ["0000", "2400"]
    assert await names(meta={"rare": 1}) == []


async def test_a_watch_tells_of_new_streams_and_statuses_but_not_of_chunks(relay):
    await relay.commit(Commit().append("job/old", "x"))
    watch = relay.watch("job/")

    async def seen():
        info = await anext(watch)
        return info.stream, info.status

    assert await seen() == ("job/old", "open")
    await relay.commit(Commit().append("job/old", "y").append("elsewhere", "x"))
    for _ in range(2):
        async with relay.produce("job/new") as out:
            assert await seen() == ("job/new", "open")
            await out.write("x")
        assert await seen() == ("job/new", "completed")
    await watch.aclose()


@pytest.mark.parametrize("retried", [False, True])
async def test_a_producer_that_is_too_late_is_still_told_that_it_was_cancelled(
    server, other, retried
):
    told = []
    async with Proxy(server.port) as proxy, server.relay(proxy.url) as relay:
        out = relay.produce("s", on_cancel=told.append)
        await out.open()
        proxy.losing_replies = True
        await other.cancel("s", grace=0)
        if retried:
            await other.produce("s").open()
            proxy.cut()
        proxy.losing_replies = False
        await out.write("late")
        with pytest.raises(trilane.Cancelled):
            await out.flush()
    assert told == [0]


async def test_steering_keeps_its_place_among_its_own_connections_writes(server):
    wire = await server.wire()
    server.disk.ready.clear()
    for seq in range(40):
        await wire.send("produce", stream="s", incarnation=1, seq=seq, chunks=["x" * 50_000])
    await wire.send("open", stream="s", key="second", input=True)
    await wire.send("input", stream="s", text="for the second")
    await wire.ask("ping")
    server.disk.ready.set()
    while (message := await wire.receive())["op"] != "input":
        assert message["op"] != "error"


async def test_a_producer_that_is_cancelled_while_it_opens_ends_its_stream(server, relay):
    opening = asyncio.create_task(chatter(relay))
    await asyncio.sleep(0)
    opening.cancel()
    await becomes(server, "s", "cancelled")


async def test_one_that_waits_for_input_is_told_when_another_takes_over(relay, other):
    out = relay.produce("s", input=True)
    await out.open()
    async with other.produce("s"):
        with pytest.raises(trilane.Fenced):
            await anext(out.inputs())


async def test_a_replaced_process_does_not_deregister_its_successor(server, other):
    async with server.relay() as old:
        await old.register("w")
        await other.register("w")
    assert [agent.connected for agent in await listed(other.agents())] == [True]
