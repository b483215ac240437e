import asyncio
import random
import sqlite3
import subprocess
from contextlib import closing

import pytest

import trilane
from bench.postgres import Postgres
from tests.support.clock import until
from tests.support.http import BINARY, TEXT, after, follow, streams_client, until_up_to_date
from tests.support.processes import succeeds
from tests.support.reading import listed, stored_with, texts
from tests.support.stores import contents, tidy
from tests.support.wire import numbered
from trilane.coordination import forks
from trilane_store.sqlite.audit import audit
from trilane_store.sqlite.folder import DATABASE
from trilane_store.sqlite.salvage import salvage

pytestmark = pytest.mark.both_stores

_SIZE = """SELECT coalesce(sum(size), 0) FROM segments
    WHERE stream NOT IN (SELECT id FROM streams WHERE name = '$erasures')"""


async def fork(http, name, source, offset=None, beyond=0):
    headers = {"Stream-Forked-From": f"/v1/stream/{source}"}
    if offset is not None:
        headers["Stream-Fork-Offset"] = f"{offset:016d}_{0:016d}"
        headers["Stream-Fork-Sub-Offset"] = str(beyond)
    return await http.put(name, headers=headers)


def query(server, sql):
    """Of a server that has stopped."""
    if server.store:
        command = [
            Postgres.programs() / "psql",
            "-XAtq",
            server.store,
            "-c",
            f"SET search_path = trilane; {sql}",
        ]
        return [(int(line),) for line in subprocess.check_output(command).splitlines()]
    with closing(sqlite3.connect(server.settings.data / DATABASE)) as database:
        return database.execute(sql).fetchall()


async def stored_bytes(server, clock):
    while await server.services.store.records(forks.REVIEWS, "", "", 1):
        await clock.advance(1)
        await server.services.committer.settled()
    await tidy(server.services.store)
    server.drop_clients()
    await server.stop()
    ((size,),) = query(server, _SIZE)
    assert server.store or audit(server.data, lambda *_: None).faults == []
    await server.start()
    return size


async def test_a_fork_has_its_sources_offsets_and_is_a_stream_like_any(http, relay):
    first = await http.put("a", content="1", headers=TEXT)
    made = await fork(http, "b", "a")
    theirs = await http.post("a", content="2", headers=TEXT)
    async with relay.produce("b") as out:
        await out.write("3")
    assert after(made) == after(first) < after(await http.head("b"))
    assert (await http.get("b", params={"offset": after(first)})).text == "3"
    assert (await http.get("b", params={"offset": after(theirs)})).status_code == 410
    assert await texts(relay, "b") == ["1", "3"]
    info = await relay.describe("b")
    assert (info.forked_from, info.fork_offset) == ("a", 1)
    assert (await fork(http, "b", "a", 0)).status_code == 409


async def test_chunks_are_stored_once_and_only_for_as_long_as_a_fork_needs_them(
    server, http, clock
):
    chunks = numbered(400, size=10_000)
    await (await server.wire()).fill("a", chunks)
    await fork(http, "b", "a", 100)
    await fork(http, "c", "b")
    assert 4_000_000 < await stored_bytes(server, clock) < 4_100_000
    async with server.relay() as relay:
        await relay.trim("a", 300)
    assert 2_000_000 < await stored_bytes(server, clock) < 2_200_000
    for name in "ab":
        await http.delete(name)
    assert 1_000_000 < await stored_bytes(server, clock) < 1_100_000
    async with server.relay() as relay:
        assert await texts(relay, "c") == chunks[:100]
        assert [info.stream for info in await listed(relay.streams())] == ["c"]
        with pytest.raises(trilane.Refused, match="until its forks"):
            await relay.produce("a").open()
        await relay.delete("c")
    assert await stored_bytes(server, clock) == 0
    assert (await http.put("a")).status_code == 201


@pytest.mark.parametrize("deleted", [False, True])
async def test_an_erasure_reaches_forks_of_forks_and_their_parts(server, http, relay, deleted):
    await (await server.wire()).produce("a", ["open ", "SECRET and more", " end"])
    await fork(http, "b", "a")
    await fork(http, "part", "b", 1, beyond=8)
    await fork(http, "less", "part", 1, beyond=7)
    await fork(http, "early", "a", 1)
    await http.post("early", content="own", headers=TEXT)
    async with follow(http, "less") as events:
        assert "".join((await until_up_to_date(events))[0]) == "open SECRET "
        known = {"If-None-Match": (await http.get("less")).headers["etag"]}
        for name in ("a", "b") * deleted:
            await http.delete(name)
        assert (await relay.erase("a", start=1, to=1, reason="r")).offsets == range(1, 2)
        assert stored_with(server, "SECRET") == []
        assert await texts(relay, "less") == ["open "]
    answer = await http.get("less", headers=known)
    assert (answer.text, answer.headers["trilane-erased"]) == ("open ", "1-1")
    assert (await http.get("early")).text == "open own"


async def test_an_erasure_of_a_fork_leaves_its_source_and_says_so(process):
    succeeds("pipe", "a", input=b"shared")
    async with streams_client(process.url, process.token) as http:
        await fork(http, "b", "a")
        await http.post("b", content="own", headers=TEXT)
        said = succeeds("erase", "b", "--reason", "r", "--yes").stderr
        assert [(await http.get(name)).text for name in "ab"] == ["shared", ""]
    assert b"some came from 'a'; they stay there until erased" in said


@pytest.mark.parametrize("kind", [TEXT, BINARY])
async def test_a_sub_offset_counts_bytes_through_all_of_a_large_append(http, kind):
    data = b"x" + "🔥".encode() * 200_000
    await http.put("a", content=data, headers=kind)
    await http.post("a", content="next", headers=kind)
    for beyond in (2, 600_003, len(data)):
        await fork(http, str(beyond), "a", 0, beyond)
        assert (await http.get(str(beyond))).content == data[:beyond]
    assert (await fork(http, "far", "a", 0, len(data) + 1)).status_code == 400


async def test_a_write_a_fork_and_a_deletion_can_share_a_commit(server, http):
    await http.put("a", headers=TEXT)
    server.disk.ready.clear()
    committer, tasks = server.services.committer, []
    for request in (
        http.put("first"),
        http.post("a", content="x", headers=TEXT),
        fork(http, "b", "a"),
        http.delete("a"),
    ):
        before = committer.pending_bytes
        tasks.append(asyncio.create_task(request))
        await until(lambda: committer.pending_bytes > before)  # noqa: B023
    server.disk.ready.set()
    await asyncio.gather(*tasks)
    assert server.disk.groups[-1] == 3
    await server.crash()
    assert (await http.get("b")).text == "x"


@pytest.mark.sqlite_only
async def test_forks_survive_a_backup_a_salvage_and_an_export(process, tmp_path):
    succeeds("pipe", "a", input=b"one ")
    async with streams_client(process.url, process.token) as http:
        await fork(http, "b", "a")
        await http.post("b", content="two", headers=TEXT)
        await http.delete("a")
    lines = succeeds("export", "b", "--format", "jsonl").stdout
    assert b'"chunk":"one "' in lines
    succeeds("backup", tmp_path / "b.db")
    for command in ("restore", "salvage"):
        process.kill()
        process.data.rename(tmp_path / f"before-{command}")
        succeeds(command, tmp_path / "b.db", "--data", process.data)
        process.start()
        assert succeeds("tail", "b", "--no-follow").stdout == b"one two"
        async with streams_client(process.url, process.token) as http:
            assert (await http.get("a")).status_code == 410


@pytest.mark.sqlite_only
async def test_what_a_deleted_source_has_lost_is_named_for_its_fork(server, http):
    await http.put("a", content="x", headers=TEXT)
    await fork(http, "b", "a")
    await http.delete("a")
    await server.stop()
    with closing(sqlite3.connect(server.settings.data / DATABASE)) as database, database:
        database.execute("DELETE FROM segments")
    faults = audit(server.settings.data, lambda *_: None).faults
    assert faults == ["stream 'b': offsets 0 to 0 are lost"]
    await server.start()
    assert (await http.get("b")).status_code == 500


@pytest.mark.parametrize("seed", range(4))
async def test_random_families_agree_with_copies(server, http, clock, seed):
    """By name, the model has the first offset, and for each chunk its text and its holders."""
    rng, model = random.Random(seed), {}
    async with server.relay() as relay:
        for step in range(120):
            name = rng.choice([*model] or [None])
            first, chunks = model.get(name, (0, []))
            at, new = rng.randint(first, len(chunks)), f"s{step}"
            action = rng.choices(range(6), [6, 4, 1, 1, 2, 0.2])[0]
            if name is None:
                await http.put(new, headers=TEXT)
                model[new] = 0, []
            elif action == 0:
                text = f"{step} ".ljust(rng.choice([5, 20_000]), ".")
                await http.post(name, content=text, headers=TEXT)
                chunks.append((text, {name}))
            elif action == 1:
                beyond = 2 * (at < len(chunks) and chunks[at][0] is not None and rng.random() < 0.3)
                assert (await fork(http, new, name, at, beyond)).status_code == 201
                copied = chunks[:at] + [(c[0][:2], c[1]) for c in chunks[at : at + bool(beyond)]]
                model[new] = first, [(text, {*holders, new}) for text, holders in copied]
            elif action == 2:
                await relay.trim(name, at)
                model[name] = at, chunks
            elif action == 3 and at < len(chunks):
                await relay.erase(name, start=at, to=at, reason="r")
                for _, others in model.values():
                    if at < len(others) and name in others[at][1]:
                        others[at] = None, others[at][1]
            elif action == 4:
                await http.delete(name)
                del model[name]
            elif action == 5:
                await server.restart()
            if rng.random() < 0.2:
                await clock.advance(1)
            await tidy(store := server.services.store)
            for name, (first, chunks) in model.items():
                assert await contents(store, name, first) == [text for text, _ in chunks[first:]]
    await stored_bytes(server, clock)
    for name in model:
        await http.delete(name)
    assert await stored_bytes(server, clock) == 0
    await server.stop()
    assert query(server, "SELECT id FROM streams WHERE name != '$erasures'") == []
    assert query(server, "SELECT version FROM records WHERE collection = 'forks'") == []


async def test_a_source_keeps_only_what_its_forks_still_need(server, http, clock):
    await (await server.wire()).fill("a", numbered(400, size=10_000))
    for name, offset in (("early", 10), ("passing", 400), ("late", 400)):
        await fork(http, name, "a", offset)
    await fork(http, "last", "late")
    async with server.relay() as relay:
        await relay.trim("last", 380)
        for name in ("passing", "late", "a"):
            await relay.delete(name)
    assert 300_000 < await stored_bytes(server, clock) < 450_000
    assert [len((await http.get(name)).text) for name in ("early", "last")] == [100_000, 200_000]


@pytest.mark.parametrize("window", [{"bytes": 100_000}, {"age": 100}])
async def test_a_window_counts_what_a_fork_has_inherited(server, http, clock, window):
    await (await server.wire()).fill("a", numbered(100, size=10_000))
    server.drop_clients()
    await clock.advance(200, step=50)
    await fork(http, "b", "a")
    await http.post("b", content="own", headers=TEXT)
    async with server.relay() as relay:
        await relay.retention.set("b", **window)
        while not (first := (await relay.describe("b")).first_offset):
            await clock.advance(1)
    assert first == 100 if "age" in window else 80 <= first <= 90


async def test_an_erasure_names_the_sources_that_still_store_the_chunks(http, relay):
    await http.put("a", content="one", headers=TEXT)
    await fork(http, "b", "a")
    await http.post("b", content="two", headers=TEXT)
    await fork(http, "c", "b")
    await fork(http, "d", "b")
    await fork(http, "part", "b", 0, beyond=2)
    await http.delete("b")
    assert (await relay.erase("c", reason="r")).kept_in == ["b", "a"]
    assert (await relay.erase("part", reason="r")).kept_in == ["a"]
    assert (await relay.erase("b", reason="r")).kept_in == ["a"]
    assert (await relay.erase("c", reason="r")).kept_in == ["b", "a"]
    assert (await relay.erase("d", start=1, reason="r")).kept_in == ["b"]
    assert (await relay.erase("a", reason="r")).kept_in == []


@pytest.mark.parametrize("lost", "abc")
@pytest.mark.sqlite_only
async def test_a_salvage_that_loses_one_of_a_family_leaves_the_rest_sound(
    server, http, clock, lost
):
    await http.put("a", content="1", headers=TEXT)
    await http.post("a", content="erased", headers=TEXT)
    for source, name in ("ab", "bc"):
        await fork(http, name, source)
        await http.post(name, content=name, headers=TEXT)
    async with server.relay() as relay:
        await relay.erase("a", start=1, reason="r")
    await http.delete("a")
    await server.stop()
    with closing(sqlite3.connect(server.settings.data / DATABASE)) as database, database:
        database.execute("UPDATE streams SET checksum = 1 WHERE name = ?", (lost,))
    report = salvage(server.settings.data, new := server.settings.data / "new", lambda *_: None)
    assert not [fault for fault in report.faults if "are lost" in fault]
    await server.start(data=new)
    async with server.relay() as relay:
        for info in await listed(relay.streams("lost+found/")):
            await relay.delete(info.stream)
    await stored_bytes(server, clock)
    for name, text in {"b": "1b", "c": "1bc"}.items():
        assert name == lost or (await http.get(name)).text == text
        await http.delete(name)
    assert await stored_bytes(server, clock) == 0
    assert (await http.put("a")).status_code == 201


async def test_a_chain_has_a_limit(http, monkeypatch):
    monkeypatch.setattr(forks, "MAX_DEPTH", 2)
    await http.put("0")
    assert [(await fork(http, f"{n + 1}", f"{n}")).status_code for n in range(3)] == [201, 201, 400]
