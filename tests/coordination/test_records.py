import asyncio
import hashlib
import io
import random

import pytest

import trilane
from tests.support.clock import until
from tests.support.proxy import Proxy
from tests.support.reading import listed
from trilane import Commit
from trilane.coordination import watches

pytestmark = pytest.mark.both_stores


async def test_a_version_is_never_used_twice(relay):
    first = await relay.records.put("c", "r", {"a": "\ud83d"}, version=0)
    assert await relay.records.get("c", "r") == ("r", first, {"a": "\ud83d"})
    await relay.records.delete("c", "r", version=first)
    assert await relay.records.get("c", "r") == ("r", 0, None)
    second = await relay.records.put("c", "r", None, version=0)
    with pytest.raises(trilane.Conflict) as refused:
        await relay.records.put("c", "r", "stale", version=first)
    assert refused.value.version == second > first


async def test_merging(relay):
    await relay.records.merge("c", "r", {"a": {"b": 1, "c": 2}, "d": [1], "e": None})
    await relay.records.merge("c", "r", {"a": {"b": None, "x": 3}, "d": [2]})
    assert (await relay.records.get("c", "r")).value == {"a": {"c": 2, "x": 3}, "d": [2]}
    with pytest.raises(trilane.Refused, match="128 top-level"):
        await relay.records.merge("c", "r", dict.fromkeys(map(str, range(127)), 0))


async def test_listing_by_field_follows_every_change(relay):
    draw, model = random.Random(1), {}
    for _ in range(6):
        commit = Commit()
        for _ in range(400):
            id = f"{draw.choice('ab')}/{draw.randrange(700):03}"
            if draw.random() < 0.2:
                commit.delete("c", id)
                model.pop(id, None)
            else:
                model[id] = {
                    "n": draw.choice([1, 1.0, True, "1", None, [1]]),
                    "m": draw.randrange(2),
                }
                commit.put("c", id, model[id])
        await relay.commit(commit)

    async def ids(*arguments, **options):
        return [
            record.id for record in await listed(relay.records.list("c", *arguments, **options))
        ]

    ones = sorted(id for id, v in model.items() if type(v["n"]) in (int, float))
    assert await ids() == sorted(model)
    assert await ids(where={"n": 1}) == ones
    assert await ids("b/", where={"n": 1.0, "m": 0}, after="b/3") == [
        id for id in ones if id > "b/3" and not model[id]["m"]
    ]
    assert await ids(where={"n": None}) == sorted(id for id in model if model[id]["n"] is None)
    assert await listed(relay.records.list("other", where={"n": 1})) == []


async def test_a_page_is_bounded_in_bytes(server, relay):
    for number in range(5):
        await relay.records.put("c", str(number), "x" * 100_000)
    page = await (await server.wire()).ask("list-records", collection="c")
    assert (len(page["records"]), page["more"], page["after"]) == (2, True, "1")


async def test_a_watch_gives_what_is_there_and_each_change_also_across_a_break(server, other):
    await other.records.put("c", "a/1", 1)
    await other.records.put("c", "a/2", 2)
    async with Proxy(server.port) as proxy, server.relay(proxy.url) as relay:
        watch = relay.records.watch("c", "a/")

        async def seen(count):
            return [(await anext(watch))[::2] for _ in range(count)]

        assert await seen(2) == [("a/1", 1), ("a/2", 2)]
        await other.commit(Commit().put("c", "b", 0).put("d", "a/9", 0).put("c", "a/3", 3))
        assert await seen(1) == [("a/3", 3)]
        proxy.losing_replies = True
        await other.commit(Commit().delete("c", "a/1").put("c", "a/2", "new"))
        proxy.cut()
        proxy.losing_replies = False
        assert await seen(2) == [("a/2", "new"), ("a/1", None)]
        await watch.aclose()
        await relay.records.get("c", "b")
        assert not any(peer.watches for peer in server.services.coordinator.register.peers)


async def test_a_slow_watcher_costs_a_bounded_amount_and_misses_no_record(
    server, relay, monkeypatch
):
    monkeypatch.setattr(watches, "MAX_CHANGED", 50)
    await relay.records.put("c", "first", 0)
    watch = relay.records.watch("c")
    await anext(watch)
    for start in range(0, 900, 300):
        commit = Commit()
        for number in range(start, start + 300):
            commit.put("c", str(number), number)
        await relay.commit(commit)
    (held,) = [
        w for peer in server.services.coordinator.register.peers for w in peer.watches.values()
    ]
    assert len(held._changed) <= 50
    assert sorted([(await anext(watch)).value for _ in range(900)]) == list(range(900))
    await watch.aclose()


@pytest.mark.parametrize("size", [0, 1, 256 << 10, (9 << 20) + 1])
async def test_a_blob_comes_back_by_its_hash(server, relay, size):
    content = random.Random(size).randbytes(size)
    sha256 = await relay.blobs.put(content)
    assert (
        sha256 == hashlib.sha256(content).hexdigest() == await relay.blobs.put(io.BytesIO(content))
    )
    await server.crash()
    assert await relay.blobs.get(sha256) == content
    with pytest.raises(trilane.NotFound):
        await relay.blobs.get("0" * 64)


async def test_a_blob_gets_through_a_restart(server, relay):
    content, commits = random.Random(1).randbytes(20 << 20), len(server.disk.groups)
    putting = asyncio.create_task(relay.blobs.put(content))
    await until(lambda: len(server.disk.groups) > commits + 2)
    await server.restart()
    assert await relay.blobs.get(await putting) == content


async def test_an_upload_must_have_its_hash_and_is_removed_if_it_never_does(server, relay, clock):
    wire, upload, kept = await server.wire(), "a-random-upload-name", await relay.blobs.put(b"kept")
    for part in range(6):
        await wire.ask("put-blob-part", upload=upload, part=part, data="YQ==")
    changed = await wire.ask("put-blob-part", upload=upload, part=0, data="Yg==")
    wrong = await wire.ask(
        "finish-blob", upload=upload, sha256=hashlib.sha256(b"a" * 6).hexdigest()
    )
    assert (changed["code"], wrong["code"]) == ("conflict", "invalid")
    await relay.blobs.put(b"kept")
    await clock.advance(25 * 3600, step=25 * 3600)
    while len(await server.services.store.records("blob-parts", "", "", 99)) > 1:
        await asyncio.sleep(0.01)
    assert await relay.blobs.get(kept) == b"kept"


async def test_a_small_commit_cannot_rewrite_a_large_record_hundreds_of_times(relay):
    await relay.records.put("c", "r", {"large": "x" * 200_000})
    commit = Commit()
    for number in range(500):
        commit.merge("c", "r", {"n": number})
    with pytest.raises(trilane.Refused, match="replaces at most") as refused:
        await relay.commit(commit)
    assert refused.value.details["step"] == 10
