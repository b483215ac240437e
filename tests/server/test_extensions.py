import sqlite3
from contextlib import closing

import pytest

from tests.support.clock import until
from tests.support.stores import delete
from tests.support.wire import frame, numbered
from trilane.core import hub

pytestmark = pytest.mark.both_stores


@pytest.fixture
async def agent(server):
    return await server.wire()


@pytest.fixture
async def viewer(server):
    return await server.wire()


async def test_a_stream_from_open_to_ended(agent, viewer):
    opened = await agent.ask("open", stream="s", key="k", id=1)
    epoch = opened.pop("epoch")
    assert opened.pop("contentType") == "text/plain"
    place = {"stream": "s", "incarnation": 1}
    assert opened == {"op": "opened", **place, "seq": 0, "nextOffset": 0, "id": 1}
    ack = await agent.ask("produce", **place, seq=0, chunks=["a", "b"], epoch=epoch, id="two")
    assert (ack, ack.lane) == ({"op": "ack", **place, "seq": 2, "nextOffset": 2, "id": "two"}, 0)
    for _ in range(2):
        finished = await agent.ask("end", **place, seq=2, status="failed", exitCode=3, id=0)
        assert finished == {"op": "finished", "stream": "s", "nextOffset": 2, "id": 0}

    ending = {"stream": "s", "nextOffset": 2, "status": "failed", "exitCode": 3}
    subscribed = await viewer.ask("subscribe", stream="s", credit=2, id=4)
    assert subscribed == {
        "op": "subscribed",
        **ending,
        "gap": False,
        "offset": 0,
        "epoch": epoch,
        "contentType": "text/plain",
        "id": 4,
    }
    messages = [await viewer.receive() for _ in range(3)]
    assert messages == [
        {"op": "started", **place, "offset": 0},
        {"stream": "s", "offset": 0, "chunks": ["a", "b"]},
        {"op": "ended", **ending},
    ]
    assert {message.lane for message in messages} == {2}
    assert await viewer.rest() == []


async def test_an_ack_and_a_delivery_wait_for_the_disk(server, agent, viewer):
    await viewer.ask("subscribe", stream="s", credit=9)
    server.disk.ready.clear()
    await agent.send("produce", stream="s", incarnation=1, seq=0, chunks=["a"])
    assert await agent.rest() == await viewer.rest() == []
    server.disk.ready.set()
    assert (await agent.receive())["op"] == "ack"
    assert await viewer.chunks(1) == ["a"]


async def test_a_failed_commit_is_told_and_never_delivered(server, agent, viewer):
    await agent.produce("s", ["a"])
    server.disk.broken = True
    error = await agent.ask("produce", stream="s", incarnation=1, seq=1, chunks=["b"], id=7)
    assert (error["code"], error["seq"], error["stream"], error["id"]) == ("unavailable", 1, "s", 7)
    await viewer.send("subscribe", stream="s", credit=9)
    assert await viewer.chunks(1) == ["a"]
    assert await viewer.rest() == []


async def test_every_id_gets_its_ack(server, agent):
    server.disk.ready.clear()
    for seq in range(5):
        await agent.send("produce", stream="s", incarnation=1, seq=seq, chunks=["a"], id=seq)
    await agent.rest()
    server.disk.ready.set()
    assert [(await agent.receive())["id"] for _ in range(5)] == list(range(5))


async def test_requests_for_a_stream_take_effect_in_order(server, agent):
    epoch = (await agent.ask("open", stream="s", key="k"))["epoch"]
    server.disk.ready.clear()
    await agent.send("produce", stream="s", incarnation=1, seq=0, chunks=["a", "b", "c"])
    await agent.send("checkpoint", stream="s", cursor="c", offset=2, epoch=epoch)
    await agent.send("subscribe", stream="s", cursor="c")
    await agent.send("credit", stream="s", credit=2)
    await agent.send("produce", stream="s", incarnation=1, seq=3, chunks=["d", "e"])
    assert await agent.rest() == []
    server.disk.ready.set()
    ack, checkpointed, subscribed = [await agent.receive() for _ in range(3)]
    assert checkpointed == {"op": "checkpointed", "stream": "s", "cursor": "c", "offset": 2}
    assert (ack["seq"], subscribed["offset"], subscribed["nextOffset"]) == (3, 2, 3)
    assert await agent.chunks(2, start=2) == ["c", "d"]


async def test_writes_held_behind_a_subscribe_outlive_their_connection(server, agent, viewer):
    server.disk.ready.clear()
    await agent.send("produce", stream="s", incarnation=1, chunk="a")
    await agent.send("subscribe", stream="s")
    await agent.send("produce", stream="s", incarnation=1, chunk="b")
    await agent.socket.close()
    server.disk.ready.set()
    await viewer.send("subscribe", stream="s", credit=9)
    assert await viewer.chunks(2) == ["a", "b"]


@pytest.mark.parametrize(
    ("start", "offset", "gap"),
    [
        ({}, 0, False),
        ({"from": 1, "cursor": "c", "last": 2}, 1, False),
        ({"cursor": "c", "last": 2}, 5, False),
        ({"cursor": "new", "last": 2}, 8, False),
        ({"cursor": "new"}, 0, False),
        ({"last": 0}, 10, False),
        ({"last": 99}, 0, False),
        ({"from": 7, "epoch": 1}, 0, True),
        ({"cursor": "c", "epoch": 1}, 0, True),
        ({"from": 7, "epoch": None}, 7, False),
    ],
    ids=str,
)
async def test_where_a_subscription_starts(server, agent, start, offset, gap):
    epoch = (await agent.ask("open", stream="s", key="k"))["epoch"]
    await agent.produce("s", numbered(10))
    await agent.ask("checkpoint", stream="s", cursor="c", offset=5, epoch=epoch)
    subscribed = await agent.ask("subscribe", stream="s", credit=99, **start)
    assert (subscribed["offset"], subscribed["gap"]) == (offset, gap)
    assert await agent.chunks(10 - offset, offset) == numbered(10 - offset, offset)


async def test_subscribers_and_cursors_learn_that_a_stream_was_replaced(server, agent, viewer):
    def gist(message):
        return message["op"], message["status"], message["gap"], message["offset"]

    absent = await viewer.ask("subscribe", stream="s", credit=99)
    assert (*gist(absent), absent["epoch"]) == ("subscribed", "absent", False, 0, None)
    await agent.produce("s", ["old", "older"])
    created = await viewer.receive()
    assert gist(created) == ("subscribed", "open", False, 0)
    await viewer.chunks(2)
    await viewer.ask("checkpoint", stream="s", cursor="c", offset=1, epoch=created["epoch"])
    await server.commit(delete("s"))
    assert gist(await viewer.receive()) == ("subscribed", "absent", True, 0)
    await agent.produce("s", ["new", "newer"])
    assert (await viewer.receive())["epoch"] not in (None, created["epoch"])
    assert await viewer.chunks(2) == ["new", "newer"]
    assert gist(await viewer.ask("subscribe", stream="s", cursor="c")) == (
        "subscribed",
        "open",
        True,
        0,
    )


async def test_credit_is_per_subscription_and_a_new_subscribe_resets_it(agent, viewer):
    await viewer.ask("subscribe", stream="a", credit=100)
    await viewer.ask("subscribe", stream="a", credit=1)
    await viewer.ask("subscribe", stream="b", credit=2)
    await agent.produce("a", numbered(9))
    await agent.produce("b", numbered(9))
    await viewer.send("credit", stream="a", credit=3)
    counts = {"a": 0, "b": 0}
    for message in await viewer.rest():
        counts[message["stream"]] += len(message.get("chunks", []))
    assert counts == {"a": 4, "b": 2}
    assert (await viewer.ask("credit", credit=1))["code"] == "invalid"
    assert (await viewer.ask("credit", stream="c", credit=1))["code"] == "not-found"


@pytest.mark.parametrize("then", ["subscribe", "unsubscribe"])
async def test_nothing_of_the_old_subscription_follows_the_reply(agent, viewer, then):
    await agent.fill("s", numbered(2000, size=5000))
    await viewer.ask("subscribe", stream="s", credit=10**6)
    await viewer.send(then, stream="s", last=0, credit=10**6, id="new")
    while (await viewer.receive()).get("id") != "new":
        pass
    assert await viewer.rest() == []


async def test_control_and_interactive_overtake_bulk_on_the_wire(server, agent):
    await agent.fill("bulk", numbered(4000, size=4000))
    await agent.produce("keys", ["y"])
    viewer = await server.wire(max_queue=1)
    await viewer.ask("subscribe", stream="bulk", credit=10**6)
    for _ in range(50):  # The server fills the socket meanwhile.
        await agent.ask("ping")
    await viewer.send("ping")
    await viewer.send("subscribe", stream="keys", lane="interactive", credit=1)
    ahead, others = 0, []
    while len(others) < 4:
        message = await viewer.receive()
        if message.lane == 2:
            assert message.size <= 64 << 10
            ahead += message.size
        else:
            others.append((message.get("op"), message.lane))
    assert others == [("pong", 0), ("subscribed", 0), ("started", 1), (None, 1)]
    assert ahead < 2 << 20  # Of 16 MB. Most of that is in the client's own buffers.


async def test_listing_pages(agent):
    await agent.ask("open", stream="a/0", key="k", meta={"job": "\ud83d"}, lifecycle="ephemeral")
    for name in ("a/1", "a/2", "b"):
        await agent.produce(name, ["x"])
    page = await agent.ask("list", prefix="a/", limit=2)
    assert ([entry["stream"] for entry in page["streams"]], page["more"]) == (["a/0", "a/1"], True)
    assert page["streams"][0].items() >= {"lifecycle": "ephemeral", "status": "open"}.items()
    assert page["streams"][0]["meta"] == {"job": "\ud83d"}
    page = await agent.ask("list", prefix="a/", after="a/1")
    assert ([entry["nextOffset"] for entry in page["streams"]], page["more"]) == ([1], False)


async def test_too_many_subscriptions(viewer, monkeypatch):
    monkeypatch.setattr(hub, "MAX_SUBSCRIPTIONS", 2)
    replies = [await viewer.ask("subscribe", stream=name) for name in "abac"]
    assert [reply.get("code") for reply in replies] == [None, None, None, "limit"]


@pytest.mark.sqlite_only
async def test_a_damaged_segment_is_told_after_what_comes_before_it(server, agent):
    await agent.fill("s", numbered(300, size=1000), per_frame=50)
    await server.stop()
    with closing(sqlite3.connect(server.settings.data / "trilane.db", isolation_level=None)) as db:
        db.execute("UPDATE segments SET checksum = 0 WHERE end_offset = 200")
    await server.start()
    viewer = await server.wire()
    await viewer.send("subscribe", stream="s", credit=999, id=5)
    assert await viewer.chunks(150) == numbered(150, size=1000)
    error = await viewer.receive()
    assert (error["code"], error["id"]) == ("unavailable", 5)
    assert "checksum" in error["message"]


async def test_rings_are_bounded_together_and_idle_streams_leave_memory(server, clock):
    await server.restart(bounds=hub.Bounds(all_rings=1 << 20))
    agent, viewer = await server.wire(), await server.wire()
    statistics = server.services.hub.statistics
    for name in "abcdefgh":
        await viewer.socket.send(frame({"op": "subscribe", "stream": name}))
    await until(lambda: statistics().feeds == 8)
    for name in "abcdefgh":
        await agent.fill(name, numbered(500, size=1000), per_frame=20)
        assert 0 < statistics().ring_bytes <= 1 << 20
    await clock.advance(45)
    assert (statistics().feeds, statistics().ring_bytes) == (8, 0)
    viewer.abort()
    await until(lambda: statistics().feeds == 0)


async def test_a_slow_viewer_of_many_streams_has_each_read_from_the_store_once(server):
    await server.restart(bounds=hub.Bounds(backlog=1 << 20))
    agent, viewer, names = await server.wire(), await server.wire(max_queue=1), numbered(200)
    for name in names:
        await agent.produce(name.strip(), numbered(50, size=1000))
    for name in names:
        await viewer.send("subscribe", stream=name.strip(), credit=50)
    received = 0
    while received < 50 * len(names):
        received += len((await viewer.receive()).get("chunks", []))
        await agent.ask("list", limit=1)  # Time in which the server could read on.
    assert server.services.hub.statistics().store_reads == len(names)


async def test_names_and_ids_stay_text(agent):
    name = '%d %b "\\ é'
    ack = await agent.ask("produce", stream=name, incarnation=1, seq=0, chunks=["%s"], id="%%d")
    assert (ack["stream"], ack["id"]) == (name, "%%d")
    await agent.send("subscribe", stream=name, credit=1)
    messages = [await agent.receive() for _ in range(3)]
    assert messages[-1] == {"stream": name, "offset": 0, "chunks": ["%s"]}


async def test_more_viewers_at_once_than_there_is_room_for_pages(server):
    await server.restart(bounds=hub.Bounds(backlog=1 << 20))
    agent, viewers = await server.wire(), [await server.wire() for _ in range(100)]
    for number in range(100):
        await agent.produce(f"s{number}", ["x"])
    for number, viewer in enumerate(viewers):
        await viewer.send("subscribe", stream=f"s{number}", credit=1)
    assert [await viewer.chunks(1) for viewer in viewers] == [["x"]] * 100
    assert server.services.hub.statistics().store_reads == 100


@pytest.mark.parametrize("lane", ["bulk", "interactive"])
async def test_replays_on_one_connection_take_turns(server, agent, lane):
    for name in "ab":
        await agent.fill(name, numbered(2000, size=5000))
    await agent.produce("c", ["x"])
    viewer, before = await server.wire(max_queue=1), 0
    for name in "abc":
        await viewer.send("subscribe", stream=name, lane=lane, credit=9999)
    while (message := await viewer.receive()).get("chunks") != ["x"]:
        before += message.size
    assert before < 5 << 20  # Of 20 MB.
