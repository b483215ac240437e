import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.clock import until
from tests.support.http import TEXT, follow
from tests.support.reading import becomes, status
from trilane.coordination.deletion import LEFTOVERS, WRITERS

pytestmark = pytest.mark.both_stores

MINUTE = TEXT | {"Stream-TTL": "60"}


@pytest.mark.parametrize("use", ["read", "append", "produce"])
async def test_each_use_puts_the_end_off_also_across_a_crash(server, http, clock, use):
    await server.restart(abandon_after=1000)
    await http.put("s", headers=MINUTE)
    for seq in range(3):
        await clock.advance(50)
        if use == "produce":
            await (await server.wire()).produce("s", ["x"], seq)
        else:
            method = "GET" if use == "read" else "POST"
            assert (await http.request(method, "s", content="x", headers=TEXT)).is_success
        await server.crash()
    await clock.advance(55)
    assert await status(server, "s") == "open"
    await clock.advance(15)
    await becomes_absent(server, clock)


async def test_most_reads_write_nothing_and_none_needs_to(server, http, clock):
    await http.put("s", content="x", headers=MINUTE)
    await clock.advance(10)
    await http.get("s")
    commits = len(server.disk.groups)
    await http.get("s")
    assert len(server.disk.groups) == commits
    await clock.advance(10)
    server.disk.broken = True
    assert (await http.get("s")).text == "x"
    await clock.advance(60)
    assert (await http.get("s")).status_code == 404


@pytest.mark.parametrize("seconds", [50, 190])
@pytest.mark.parametrize("way", ["events", "subscription", "crash"])
async def test_a_stream_that_was_followed_has_its_whole_ttl(server, http, clock, way, seconds):
    await http.put("s", headers=MINUTE)
    async with contextlib.AsyncExitStack() as stack:
        if way == "events":
            await anext(await stack.enter_async_context(follow(http, "s")))
        else:
            await (await server.wire()).ask("subscribe", stream="s")
        for _ in range(seconds):
            await clock.advance(1)
            await server.services.committer.settled()
    await (server.crash() if way == "crash" else asyncio.sleep(0, server.drop_clients()))
    await until(lambda: not server.services.hub.followed("s"))
    await clock.advance(58)
    assert await status(server, "s") == "open"
    await clock.advance(12)
    await becomes_absent(server, clock)


async def becomes_absent(server, clock):
    for _ in range(3):
        await server.services.committer.settled()
        await clock.advance(0.1)
    assert await status(server, "s") == "absent"


async def test_a_set_time_holds_whoever_follows(server, http, relay, clock):
    time = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=30)
    await http.put("s", headers={"Stream-Expires-At": time.isoformat()})
    assert (await relay.describe("s")).expires_at == time
    async with follow(http, "s") as events:
        await clock.advance(31)
        assert [event.name async for event in events][-1] == "gone"
    late = await http.put("s", content="lost", headers={"Stream-Expires-At": time.isoformat()})
    assert late.status_code == 400


async def test_an_ephemeral_source_is_swept_and_its_fork_lives_on(server, http, relay):
    await server.restart(ephemeral_for=0)
    async with relay.produce("a", lifecycle="ephemeral") as out:
        await out.write("x")
        await out.flush()
        await http.put("b", headers={"Stream-Forked-From": "/v1/stream/a"})
        watch = relay.watch("a")
        await anext(watch)
    while (await anext(watch)).status != "absent":
        pass
    await becomes(server, "b", "open")
    assert ((await http.get("a")).status_code, (await http.get("b")).text) == (410, "x")


async def test_a_streams_writers_are_forgotten_with_it(server, http, clock):
    await http.put("s", headers=TEXT)
    for number in range(150):
        producer = {"Producer-Id": str(number), "Producer-Epoch": "0", "Producer-Seq": "0"}
        await http.post("s", content="x", headers=TEXT | producer)
    store = server.services.store
    assert len(await store.records(WRITERS, "", "", 500)) == 150
    await http.delete("s")
    while await store.records(LEFTOVERS.name, "", "", 1):
        await clock.advance(1)
    assert await store.records(WRITERS, "", "", 1) == []


async def test_a_long_response_is_a_use_for_as_long_as_it_goes_on(server, http, clock):
    await http.put("s", headers=MINUTE)
    for _ in range(5):
        await http.post("s", content=b"." * 8_000_000, headers=TEXT)
    size = 0
    async with http.stream("GET", "s") as answer:
        async for data in answer.aiter_bytes(2_000_000):
            size += len(data)
            await clock.advance(5, step=5)
    assert size == 40_000_000


async def test_a_short_ttl_that_is_followed_seldom_writes(server, http, clock):
    await http.put("s", headers=TEXT | {"Stream-TTL": "1"})
    async with follow(http, "s"):
        for _ in range(100):
            await clock.advance(0.1)
            await server.services.committer.settled()
        assert await status(server, "s") == "open"
    assert len(server.disk.groups) < 10
