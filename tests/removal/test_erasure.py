import asyncio
import json
import random

import pytest

import trilane
from tests.support.clock import until
from tests.support.reading import files_with, listed, stored_with, texts
from tests.support.server import TOKEN
from tests.support.stores import StoreTime, contents, delete, opened, produce, tidy
from tests.support.wire import numbered, small_socket
from trilane import Commit
from trilane_protocol.requests import End
from trilane_protocol.states import Status
from trilane_store.sqlite import residue
from trilane_store.sqlite.audit import audit

pytestmark = pytest.mark.both_stores


def marked(count, start, stop, size):
    return [
        f"{'SECRET' if start <= n < stop else 'public'} {n} ".ljust(size, ".") for n in range(count)
    ]


@pytest.mark.parametrize(
    ("count", "size", "per_frame"),
    [(40, 20, 1), (400, 300, 7), (3000, 1000, 500), (12, 500_000, 1)],
    ids=["journal", "tail and segments", "segments", "large chunks"],
)
@pytest.mark.parametrize("whole", [False, True])
async def test_the_content_is_in_no_file_and_no_ring(server, relay, count, size, per_frame, whole):
    start, stop = (0, count) if whole else (count // 4, count - 3)
    chunks, wire, behind = (
        marked(count, start, stop, size),
        await server.wire(),
        await server.wire(),
    )
    await wire.produce("neighbour", ["shares the journal"])
    await behind.ask("subscribe", stream="s")  # So that the ring fills.
    await wire.fill("s", chunks, per_frame)
    await texts(relay, "s")
    assert stored_with(server, "SECRET")

    place = {} if whole else {"start": start, "to": stop - 1}
    assert (await relay.erase("s", reason="a leaked key", **place)).offsets == range(start, stop)
    assert stored_with(server, "SECRET") == []
    await wire.produce("s", [chunks[-1], "later"], seq=count - 1)
    viewer = relay.subscribe("s", follow=False)
    kept = [*chunks[:start], *chunks[stop:], "later"]
    assert ([chunk.text async for chunk in viewer], viewer.erased) == (kept, [range(start, stop)])
    await behind.send("credit", stream="s", credit=10**6)
    while "later" not in (message := await behind.receive()).get("chunks", ()):
        assert "SECRET" not in str(message)
    (entry,) = map(json.loads, await texts(relay, "$erasures"))
    assert entry.pop("at") > 0
    assert entry == {
        "identity": "$root",
        "reason": "a leaked key",
        "stream": "s",
        "from": start,
        "to": stop - 1,
    }
    await server.crash()
    assert await texts(relay, "neighbour") == ["shares the journal"]
    assert await contents(server.services.store) == [
        *chunks[:start],
        *[None] * (stop - start),
        *chunks[stop:],
        "later",
    ]
    assert server.store or audit(server.data, lambda *_: None).faults == []


async def test_copies_that_sqlite_left_in_its_pages_go_too(tmp_path, monkeypatch):
    draw, live = random.Random(3), []
    async with opened(tmp_path, StoreTime()) as store:
        await store._writer.query("PRAGMA synchronous = OFF")
        for number in range(9000):
            if live and draw.random() < 0.42:
                await store.erase(*live.pop(draw.randrange(len(live))), 0, 1)
                continue
            name, secret = str(number), draw.random() < 0.8
            text = ("SECRET " if secret else "public ") * draw.choice([4, 14, 64, 256])
            _, stream = await store.write(
                [produce([text], stream=name), End(name, 1, 1, Status.COMPLETED)]
            )
            live += [(name, stream.id)] * secret
        for stream in live:
            await store.erase(*stream, 0, 1)
        with monkeypatch.context() as patch:
            patch.setattr(residue, "_wipe", lambda *_: None)
            await store.scrub()
        assert files_with(tmp_path, "SECRET"), "this load leaves no copies, and so shows nothing"

        scrubbing = asyncio.create_task(store.scrub())
        while not scrubbing.done():
            await store.write([produce(["public " * 100], stream="live")])
        await scrubbing
        assert files_with(tmp_path, "SECRET") == []
    assert audit(tmp_path, lambda *_: None).faults == []


async def test_what_was_trimmed_or_deleted_before_goes_with_it(server, relay):
    await relay.commit(Commit().append("s", ["SECRET", "public"]).append("t", "SECRET"))
    await relay.trim("s", 1)
    await relay.delete("t")
    await relay.erase("s", reason="r", to=0)
    assert stored_with(server, "SECRET") == []


async def test_a_blob(server, relay):
    sha256 = await relay.blobs.put(b"SECRET " * 400_000)
    await relay.blobs.put(b"SECRET " * 400_000, under="another name")
    await relay.blobs.erase(sha256, reason="r")
    assert stored_with(server, "SECRET") == []
    with pytest.raises(trilane.NotFound):
        await relay.blobs.get(sha256)


@pytest.mark.sqlite_only
async def test_it_waits_for_a_backup_that_is_being_sent(server, relay):
    await (await server.wire()).fill("s", marked(20, 0, 20, 500_000), per_frame=1)
    with small_socket(server) as stalled:
        stalled.send(f"GET /v1/backup?token={TOKEN} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        await asyncio.get_running_loop().sock_recv(stalled, 100)
        erasing = asyncio.create_task(relay.erase("s", reason="r"))
        await until(lambda: server.services.store._file._in_use._waiters)
        assert (await texts(relay, "s"), erasing.done()) == ([], False)
    await erasing
    assert stored_with(server, "SECRET") == []


async def test_ranges_that_touch_become_one_and_a_wrong_one_is_refused(relay):
    await relay.commit(Commit().append("s", numbered(10)))
    for start, to in [(2, 3), (4, 4), (3, 6), (9, 99)]:
        await relay.erase("s", reason="r", start=start, to=to)
    viewer = relay.subscribe("s", follow=False)
    assert [chunk.offset for chunk in await listed(viewer)] == [0, 1, 7, 8]
    assert viewer.erased == [range(2, 7), range(9, 10)]
    for place in ({"start": 10}, {"start": 5, "to": 4}):
        with pytest.raises(trilane.Refused):
            await relay.erase("s", reason="r", **place)
    assert len(await texts(relay, "$erasures")) == 4


async def test_housekeeping_does_not_change_a_file_that_is_being_copied(tmp_path):
    async with opened(tmp_path) as store:
        await store.write([produce(numbered(40, size=100_000)), produce(["x"], stream="t")])
        async with store.snapshot() as snapshot:
            before = await snapshot.read(0, snapshot.size)
            await store.write([delete("s")])
            await tidy(store)
            assert await snapshot.read(0, snapshot.size) == before


@pytest.mark.sqlite_only
async def test_a_damaged_segment_goes_whole_and_holds_nothing_up(server, relay):
    await relay.commit(Commit().append("s", ["before", "SECRET", "damage"], end="completed"))
    await server.stop()
    file = server.settings.data / "trilane.db"
    file.write_bytes(file.read_bytes().replace(b"damage", b"DAMAGE"))
    await server.start()
    await relay.erase("s", reason="r", start=1, to=1)
    assert stored_with(server, "SECRET") == []
    assert await contents(server.services.store) == [None] * 3
