"""Flipped bits and shortened files: always named, never served, and never in others' way."""

import random
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

import trilane
from tests.support.http import get
from tests.support.stores import contents, do, opened, produce
from tests.support.wire import numbered
from trilane_protocol.requests import Checkpoint, End, Open
from trilane_protocol.states import Status
from trilane_store.cursors import CURSORS
from trilane_store.errors import Damaged, StoreError
from trilane_store.sqlite.audit import audit
from trilane_store.sqlite.salvage import salvage

STREAMS = {
    "long": numbered(300, size=700),
    "retried": ["first attempt", "second attempt"],
    **{f"short/{n:03}": [f"chunk of {n}"] for n in range(150)},
}


def quiet(*_):
    pass


@pytest.fixture
async def good(tmp_path):
    async with opened(tmp_path / "good") as store:
        await do(store, Open("retried", "a-key", meta=b'{"owner":"nobody"}'))
        await do(store, produce(["first attempt"], stream="retried"))
        stream = await do(store, produce(["second attempt"], stream="retried", incarnation=2))
        await do(store, End("retried", 2, 1, Status.FAILED, 3))
        await do(store, Checkpoint("retried", "reader", 1, stream.epoch))
        await store.write([produce(c, stream=n) for n, c in STREAMS.items() if n != "retried"])
    return tmp_path / "good"


async def everything(store):
    """By what was asked, its answer or the error."""
    found = {}

    async def ask(key, question):
        try:
            found[key] = await question
        except StoreError as error:
            found[key] = error

    await ask("cursors", store.records(CURSORS, "", "", 9))
    for name in STREAMS:
        await ask(("state", name), store.stream(name))
        await ask(("chunks", name), contents(store, name))
        if not isinstance(found["state", name], StoreError):
            await ask(("attempts", name), store.attempts(found["state", name]))
    return found


def harmed(good, harm, name="trilane.db"):
    data = good.with_name("harmed")
    shutil.rmtree(data, ignore_errors=True)
    shutil.copytree(good, data)
    (data / name).write_bytes(harm(bytearray((good / name).read_bytes())))
    return data


def flip(at, bit=0):
    def harm(content):
        content[at if isinstance(at, int) else content.index(at)] ^= 1 << bit
        return content

    return harm


def faults_of(data):
    try:
        return audit(data, quiet).faults
    except StoreError as error:
        return [str(error)]


async def test_no_flipped_bit_changes_an_answer_or_gets_past_the_check(good):
    async with opened(good) as store:
        right = await everything(store)
    content, draw = (good / "trilane.db").read_bytes(), random.Random(4)
    # Most bytes are chunks or unused, so pick from each page's head and from its rows.
    places = [
        page + offset
        for page in range(0, len(content), 8192)
        for offset in [draw.randrange(14), *draw.sample(range(8100, 8192), 2)]
    ]
    verdicts = set()
    for at in [*places, *draw.sample(range(100), 20), *draw.sample(range(6000, 8192), 30)]:
        data = harmed(good, flip(at, draw.randrange(8)))
        faults = faults_of(data)
        try:
            async with opened(data) as store:
                found = await everything(store)
        except StoreError as error:
            assert "trilane.db" in str(error), at  # noqa: PT017
            verdict = "refused"
        else:
            failed = {key for key, answer in found.items() if isinstance(answer, StoreError)}
            assert all(found[key] == right[key] for key in found.keys() - failed), at
            assert len({key[1] for key in failed}) <= 1 or at < 8192, at
            verdict = "confined" if failed else "harmless"
        assert faults or verdict == "harmless", at
        verdicts.add(verdict)
    assert verdicts == {"refused", "confined", "harmless"}


@pytest.mark.parametrize(
    ("needle", "stream", "named"),
    [
        (b"....200", "long", r"stream 'long': offsets \d+ to 2\d\d are lost"),
        (b"nobody", "retried", "the row of stream 'retried' fails its checksum"),
    ],
)
async def test_a_damaged_stream_is_refused_at_once_while_the_others_go_on(
    good, server, needle, stream, named
):
    data = harmed(good, flip(needle))
    await server.restart(data=data)
    (fault,) = faults_of(data)  # While it is serving.
    assert re.fullmatch(named, fault)
    async with server.relay() as relay:
        seen = []

        async def read():
            async for chunk in relay.subscribe(stream, follow=False):
                seen.append(chunk.text)

        with pytest.raises(trilane.Refused, match=r"damaged: .* fails its checksum"):
            await read()
        assert seen == STREAMS[stream][: len(seen)]
        assert [c.text async for c in relay.subscribe("short/007", follow=False)] == ["chunk of 7"]
        assert {info.stream async for info in relay.streams()} >= STREAMS.keys() - {stream}


async def test_a_write_to_a_damaged_stream_does_not_fail_its_group(good, server):
    await server.restart(data=harmed(good, flip(b"nobody")))
    wire, names = await server.wire(), ["a", "b", "retried", "c", "long"]
    server.disk.ready.clear()
    for name in names:
        await wire.send("produce", stream=name, incarnation=9, seq=0, chunks=["x"])
    await wire.ask("ping")
    server.disk.ready.set()
    replies = [await wire.receive() for _ in names]
    assert [reply["stream"] for reply in replies] == names
    assert [reply.get("retry", reply["op"]) for reply in replies] == [
        *["ack"] * 2,
        False,
        *["ack"] * 2,
    ]
    assert (await get(f"{server.url}/readyz")).status == 200


async def test_a_listing_pages_past_damaged_streams(good):
    with closing(sqlite3.connect(good / "trilane.db", isolation_level=None)) as database:
        database.execute(
            "UPDATE streams SET seq = 7 WHERE name BETWEEN 'short/001' AND 'short/020'"
        )
    async with opened(good) as store:
        listed = await store.streams("short/", "", 3)
    assert [stream.name for stream in listed] == ["short/000", "short/021", "short/022"]


async def test_a_damaged_cursor_is_not_followed(good):
    async with opened(harmed(good, flip(b'1,"epoch"'))) as store:
        with pytest.raises(Damaged, match="reader"):
            await store.record(CURSORS, "retried\nreader")


@pytest.mark.parametrize("cut", [1, 8192, 100_000])
async def test_a_database_cut_short_is_named_and_the_rest_can_be_salvaged(good, tmp_path, cut):
    async with opened(good) as store:
        await do(store, produce(numbered(200, size=1000), stream="last"))
    data = harmed(good, lambda content: content[:-cut])
    with pytest.raises(Damaged, match=r"trilane.db is damaged: it is cut short.*salvage"):
        async with opened(data):
            pass
    assert "cut short" in faults_of(data)[0]
    report = salvage(data, tmp_path / "saved", quiet)
    assert any("cut short" in fault for fault in report.faults)
    async with opened(tmp_path / "saved") as store:
        assert {name: await contents(store, name) for name in STREAMS} == STREAMS


@pytest.fixture
async def killed(tmp_path):
    """A folder whose commits are all still in the write-ahead log."""
    async with opened(tmp_path / "live") as store:
        for number in range(10):
            await do(store, produce([f"needle {number}"], stream="st"[number % 2]))
        return shutil.copytree(tmp_path / "live", tmp_path / "killed")


@pytest.mark.parametrize(
    "harm",
    [flip(b"needle 4"), flip(b"needle 9"), flip(17), lambda log: log[:-1], lambda log: b""],
    ids=["middle", "last commit", "header", "cut short", "emptied"],
)
async def test_a_damaged_log_is_not_taken_for_the_end_of_history(killed, harm):
    data = harmed(killed, harm, "trilane.db-wal")
    before = (data / "trilane.db-wal").read_bytes()
    with pytest.raises(Damaged, match=r"it has \d of 10 commits: its log trilane.db-wal"):
        async with opened(data):
            pass
    assert "of 10 commits" in faults_of(data)[0]
    assert (data / "trilane.db-wal").read_bytes() == before


async def test_an_older_database_put_back_by_hand_is_not_served_under_its_old_epochs(good):
    older = (good / "trilane.db").read_bytes()
    async with opened(good) as store:
        await do(store, produce(["later"], stream="long"))
    (good / "trilane.db").write_bytes(older)
    with pytest.raises(Damaged, match="older copy"):
        async with opened(good):
            pass
    (good / "trilane.db").unlink()
    with pytest.raises(StoreError, match=r"is missing, though it had \d+ commits"):
        async with opened(good):
            pass
    (good / "lock").unlink()
    for _ in range(2):
        async with opened(good) as store:
            assert await store.streams("", "", 9) == []


async def test_salvage_keeps_all_around_a_damaged_journal_row(killed, tmp_path):
    with closing(sqlite3.connect(killed / "trilane.db", isolation_level=None)) as database:
        database.execute("UPDATE journal SET checksum = 0 WHERE commit_number = 5")
    report = salvage(killed, tmp_path / "saved", quiet)
    assert report.faults[0] == "stream 's': offsets 2 to 2 are lost"
    async with opened(tmp_path / "saved") as store:
        assert await contents(store, "t") == [f"needle {n}" for n in (1, 3, 5, 7, 9)]
        assert await contents(store, "s", offset=3) == ["needle 6", "needle 8"]
        assert await contents(store, "s") == ["needle 0", "needle 2", None, "needle 6", "needle 8"]
        assert (await do(store, produce(["more"], seq=5))).next_offset == 6


async def test_salvage_keeps_the_chunks_of_a_stream_whose_row_is_lost(good, tmp_path):
    salvage(harmed(good, flip(b"nobody")), tmp_path / "saved", quiet)
    assert faults_of(tmp_path / "saved") == []
    async with opened(tmp_path / "saved") as store:
        assert await contents(store, "lost+found/1") == STREAMS["retried"]


async def test_salvage_gets_past_any_one_page(good, tmp_path):
    size, saved = (good / "trilane.db").stat().st_size, tmp_path / "saved"
    with closing(sqlite3.connect(good / "trilane.db")) as database:
        query = "SELECT rootpage FROM sqlite_schema WHERE name = 'segments'"
        ((root,),) = database.execute(query)
    for page in range(2, size // 8192 + 1):
        at = (page - 1) * 8192
        data = harmed(good, lambda c, at=at: c[:at] + b"\xff" * 8192 + c[at + 8192 :])
        shutil.rmtree(saved, ignore_errors=True)
        assert salvage(data, saved, quiet).faults, page
        assert faults_of(saved) == []
        readable = []
        async with opened(saved) as store:
            for stream in await store.streams("", "", 1000):
                assert await store.attempts(stream)
                chunks = await contents(store, stream.name, stream.first_offset)
                right = STREAMS.get(stream.name, chunks)
                assert all(c in (None, r) for c, r in zip(chunks, right, strict=True))
                readable.append(chunks)
        # The first and the last rows are on different pages, and only the root leads to both.
        assert page == root or STREAMS["retried"] in readable or STREAMS["short/149"] in readable


async def test_salvage_keeps_a_journal_whose_stream_has_lost_its_row(killed, tmp_path):
    with closing(sqlite3.connect(killed / "trilane.db", isolation_level=None)) as database:
        database.execute("UPDATE streams SET updated_at = 1 WHERE name = 't'")
    salvage(killed, tmp_path / "saved", quiet)
    async with opened(tmp_path / "saved") as store:
        assert await contents(store, "lost+found/2") == [f"needle {n}" for n in (1, 3, 5, 7, 9)]


async def test_every_kind_of_reader_is_told_what_salvage_could_not_save(good, server, tmp_path):
    salvage(harmed(good, flip(b"....100")), tmp_path / "saved", quiet)
    await server.restart(data=tmp_path / "saved")
    async with server.relay() as relay:
        subscription = relay.subscribe("long", follow=False, cursor="c")
        seen = {chunk.offset: chunk.text async for chunk in subscription}
    (hole,) = subscription.erased
    assert 100 in hole
    assert seen == {n: text for n, text in enumerate(STREAMS["long"]) if n not in hole}

    wire = await server.wire()
    await wire.ask("subscribe", stream="long", from_=100, credit=1)
    erased, data = await wire.receive(), await wire.receive()
    assert erased == {"op": "erased", "stream": "long", "offset": 100, "count": hole.stop - 100}
    assert (data["offset"], len(data["chunks"])) == (hole.stop, 1)
    base = await server.wire(extended=False)
    assert (await base.ask("subscribe", stream="long", from_=100, credit=1))["gap"] is False
    assert (await base.receive())["gap"] is True
    assert (await base.receive())["offset"] == hole.stop


async def test_a_wrong_count_of_ids_does_no_harm(good):
    with closing(sqlite3.connect(good / "trilane.db", isolation_level=None)) as database:
        database.execute("UPDATE sqlite_sequence SET seq = 0")
    async with opened(good) as store:
        assert (await do(store, produce(["a"], stream="new"))).id == len(STREAMS) + 1
