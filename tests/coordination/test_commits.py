import asyncio
import json

import pytest

import trilane
from tests.support.clock import until
from tests.support.proxy import Proxy
from tests.support.reading import listed, texts
from trilane import Commit

pytestmark = pytest.mark.both_stores

DAY = 24 * 3600


def everything():
    commit = Commit().append("a", ["1", "2"], offset=0).append("b", "x").put("c", "r", 1, version=0)
    return commit.move_cursor("a", "p", 0, 1).send("inbox", "hello")


async def test_every_kind_of_step_in_one_commit_survives_a_crash(server, relay):
    done = await relay.commit(everything())
    assert done == (
        0,
        [
            {"offset": 0, "nextOffset": 2},
            {"offset": 0, "nextOffset": 1},
            {"version": 1},
            {"offset": 1},
            {"number": 1},
        ],
        False,
    )
    await server.crash()
    assert (await texts(relay, "a"), await texts(relay, "b")) == (["1", "2"], ["x"])
    assert await relay.records.get("c", "r") == ("r", 1, 1)
    assert (await relay.cursors.get("a", "p")).offset == 1
    assert [message.body for message in await listed(relay.inboxes.messages())] == ["hello"]


@pytest.mark.parametrize(
    ("lost", "actual"),
    [
        (lambda commit: commit.append("a", "3", offset=0), {"offset": 2}),
        (lambda commit: commit.put("c", "r", 2, version=7), {"version": 1}),
        (lambda commit: commit.delete("c", "none", version=1), {"version": 0}),
        (lambda commit: commit.move_cursor("a", "p", 0, 2), {"offset": 1}),
    ],
)
async def test_a_lost_race_says_what_is_so_and_changes_nothing(relay, lost, actual):
    with pytest.raises(trilane.Conflict) as refused:
        await relay.commit(lost(everything()))
    assert refused.value.details.items() >= (actual | {"step": 5}).items()
    assert await listed(relay.streams()) == await listed(relay.streams("$")) == []
    assert await listed(relay.records.list("c")) == await listed(relay.inboxes.messages()) == []


async def test_of_many_racing_writers_one_wins_each_round(server):
    async def count_to_ten():
        async with server.relay() as relay:
            for _ in range(10):
                while True:
                    record = await relay.records.get("counts", "n")
                    count = record.value or 0
                    commit = Commit().put("counts", "n", count + 1, version=record.version)
                    try:
                        await relay.commit(commit.append("log", str(count)))
                        break
                    except trilane.Conflict:
                        pass

    await asyncio.gather(*(count_to_ten() for _ in range(5)))
    async with server.relay() as relay:
        assert await texts(relay, "log") == [str(n) for n in range(50)]


async def test_a_key_is_its_senders_for_seven_days(server, relay, clock):
    def commit(text="x", sender="one", value=None):
        return (
            Commit(key="k", sender=sender)
            .append("s", text)
            .put("c", "r", value or {"a": 1, "b": 2})
        )

    first = await relay.commit(commit())
    await server.restart()
    await clock.advance(6.9 * DAY, step=DAY)
    assert await relay.commit(commit(value={"b": 2, "a": 1})) == (*first[:2], True)
    with pytest.raises(trilane.Conflict, match="other steps"):
        await relay.commit(commit("y"))
    assert not (await relay.commit(commit("y", "two"))).repeated
    await clock.advance(0.2 * DAY, step=DAY)
    assert not (await relay.commit(commit("z"))).repeated
    assert await texts(relay, "s") == ["x", "y", "z"]


async def test_a_commit_whose_reply_is_lost_takes_effect_once(server):
    async with Proxy(server.port) as proxy, server.relay(proxy.url) as relay:
        proxy.losing_replies, commits = True, len(server.disk.groups)
        committing = asyncio.create_task(relay.commit(Commit().append("s", "x", offset=0)))
        await until(lambda: len(server.disk.groups) > commits)
        await server.services.committer.settled()
        proxy.cut()
        proxy.losing_replies = False
        assert (await committing).results == [{"offset": 0, "nextOffset": 1}]
        assert await texts(relay, "s") == ["x"]


async def test_the_log_of_commits_has_what_each_touched_and_no_content(relay):
    async with relay.produce("live") as out:
        await out.write("not in the log")
    commit = Commit(sender="me", correlation_id="order-7", causation_id="click-3")
    await relay.commit(commit.append("s", "secret").put("c", "r", "secret").send("i", "secret"))
    assert (await relay.commit(Commit().delete("c", "r"))).offset == 1
    first, second = map(json.loads, await texts(relay, "$commits"))
    assert first.pop("at") <= second["at"]
    assert first == {
        "identity": "$root",
        "sender": "me",
        "correlationId": "order-7",
        "causationId": "click-3",
        "steps": [
            {"do": "append", "stream": "s", "offset": 0, "nextOffset": 1},
            {"do": "put", "collection": "c", "record": "r", "version": 1},
            {"do": "send", "inbox": "i", "number": 1},
        ],
    }
    assert [info.stream for info in await listed(relay.streams())] == ["live", "s"]


@pytest.mark.parametrize(
    "step",
    [
        {"do": "append", "stream": "$commits", "chunks": ["forged"]},
        {"do": "put", "collection": "$c", "record": "r", "value": 1},
        {"do": "send", "inbox": "$stream/1/1", "body": 1},
    ],
)
async def test_names_with_a_dollar_are_the_servers(server, step):
    assert (await (await server.wire()).ask("commit", steps=[step]))["code"] == "forbidden"


async def test_an_append_joins_a_producers_chunks_without_upsetting_its_seq(server, relay):
    async with relay.produce("s") as out:
        await out.write("a")
        await out.flush()
        await relay.commit(Commit().append("s", "note"))
        await server.crash()
        await out.write("b")
    assert await texts(relay, "s") == ["a", "note", "b"]
    with pytest.raises(trilane.Refused, match="has ended"):
        await relay.commit(Commit().append("s", "late"))


async def test_a_commit_can_end_a_stream_and_viewers_see_both(relay):
    async with relay.subscribe("s") as viewer:
        await relay.commit(Commit().append("s", "a", content_type="text/markdown"))
        await relay.commit(Commit().append("s", end="failed"))
        assert ([chunk.text async for chunk in viewer], viewer.ending) == (["a"], ("failed", None))
    assert (await relay.describe("s")).content_type == "text/markdown"


async def test_requests_of_one_connection_keep_their_order_behind_a_subscribe(server):
    wire = await server.wire()
    await wire.produce("x", ["first"])
    server.disk.ready.clear()
    await wire.send("produce", stream="x", incarnation=1, seq=1, chunks=["holds up the subscribe"])
    await wire.send("subscribe", stream="s")
    await wire.send("produce", stream="s", incarnation=1, seq=0, chunks=["a"])
    steps = [{"do": "append", "stream": name, "chunks": ["b"]} for name in "st"]
    await wire.send("commit", steps=steps)
    await wire.send("produce", stream="t", incarnation=1, seq=0, chunks=["c"])
    await wire.send("describe", stream="t", id=9)
    await (await server.wire()).ask("ping")
    server.disk.ready.set()
    while (reply := await wire.receive()).get("id") != 9:
        pass
    assert reply["nextOffset"] == 2
    async with server.relay() as relay:
        assert (await texts(relay, "s"), await texts(relay, "t")) == (["a", "b"], ["b", "c"])


async def test_a_projection_fails_at_an_offset_until_it_is_reset(relay):
    await relay.commit(Commit().append("s", ["a", "b", "c"]).move_cursor("s", "p", 0, 1))
    await relay.cursors.fail("s", "p", 1, "cannot parse")
    assert (await relay.cursors.get("s", "p"))[2:] == (1, "cannot parse")
    with pytest.raises(trilane.Conflict, match="failed at offset 1"):
        await relay.commit(Commit().move_cursor("s", "p", 1, 2))
    with pytest.raises(trilane.Conflict, match="failed at offset 1"):
        await listed(relay.subscribe("s", cursor="p", follow=False))
    await relay.cursors.reset("s", "p")
    await relay.commit(Commit().move_cursor("s", "p", 0, 3))
    assert (await relay.cursors.get("s", "p"))[::2] == (3, None)
    with pytest.raises(trilane.Refused, match="past the stream's head"):
        await relay.commit(Commit().move_cursor("s", "p", 3, 4))
    with pytest.raises(trilane.Conflict, match="epoch"):
        await relay.commit(Commit().move_cursor("s", "p", 3, 3, epoch=1))


@pytest.mark.parametrize("value", [float("nan"), 2**70, {1, 2}, b"bytes"])
def test_a_value_that_would_not_come_back_the_same_is_refused(value):
    with pytest.raises(trilane.Refused, match="cannot be stored as JSON"):
        Commit().put("c", "r", [value])


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"steps": []}, "invalid", "steps"),
        ({"steps": [{"do": "fly"}]}, "invalid", "fly"),
        ({"steps": [{"do": "put", "collection": "c", "record": "r"}]}, "invalid", "value"),
        ({"steps": [{"do": "append", "stream": "s", "offset": True}]}, "invalid", "offset"),
        ({"steps": [{"do": "delete", "collection": "c", "record": "a\n"}]}, "invalid", "record"),
        (
            {"steps": [{"do": "send", "inbox": "i", "body": 1, "messageId": "1"}]},
            "invalid",
            "sender",
        ),
        ({"steps": [{"do": "send", "inbox": "i", "body": "x" * 300_000}]}, "too-large", "blob"),
        ({"steps": [{"do": "delete", "collection": "c", "record": "r"}] * 501}, "invalid", "500"),
    ],
)
async def test_a_bad_commit_is_refused_by_name(server, fields, code, words):
    refusal = await (await server.wire()).ask("commit", id=3, **fields)
    assert (refusal["code"], refusal["id"], words in refusal["message"]) == (code, 3, True)
