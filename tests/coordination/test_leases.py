import asyncio

import pytest

import trilane
from tests.support.clock import until
from tests.support.proxy import Proxy
from tests.support.reading import listed, waiting
from trilane import Commit

pytestmark = pytest.mark.both_stores

TOKEN = "the-holders-secret-token"


async def test_one_holder_and_a_generation_for_each(relay, other):
    first = await relay.leases.acquire("l", holder="one")
    with pytest.raises(trilane.Conflict, match="held by 'one'"):
        await other.leases.acquire("l", wait=0)
    assert [lease[:3] for lease in await listed(other.leases.list())] == [("l", 1, "one")]
    await first.release()
    assert await listed(other.leases.list()) == []
    assert (await other.leases.acquire("l")).generation == 2


@pytest.mark.sqlite_only
async def test_only_the_token_renews_or_releases_and_it_is_stored_hashed(server):
    wire = await server.wire()
    first = await wire.ask("acquire", lease="l", token=TOKEN)
    assert (await wire.ask("acquire", lease="l", token=TOKEN))["generation"] == first["generation"]
    for op in ("renew", "release"):
        assert (await wire.ask(op, lease="l", token=TOKEN[::-1]))["code"] == "fenced"
    renewed = await wire.ask("renew", lease="l", token=TOKEN, ttl=100)
    assert renewed["expiresAt"] >= first["expiresAt"] + 70_000
    assert (await wire.ask("acquire", lease="l", token="short"))["code"] == "invalid"
    assert not any(TOKEN.encode() in file.read_bytes() for file in server.settings.data.iterdir())


async def test_a_lapsed_lease_is_taken_after_a_restart_and_the_old_holder_refused(
    server, relay, other, clock
):
    old = await relay.leases.acquire("l", ttl=20)
    await old.commit(Commit().put("c", "r", "old"))
    await server.crash()
    taking = asyncio.create_task(other.leases.acquire("l"))
    await until(lambda: waiting(server))
    await clock.advance(10)
    assert not taking.done()
    await clock.advance(11)
    new = await taking
    for late in (old.commit(Commit().put("c", "r", "late")), old.renew()):
        with pytest.raises(trilane.Fenced, match="another holder"):
            await late
    with pytest.raises(trilane.Fenced):
        await relay.commit(Commit().under("l", old.generation).put("c", "r", "late"))
    await relay.commit(Commit().under("l", new.generation).merge("c", "r", "new"))
    assert (await relay.records.get("c", "r")).value == "new"


async def test_waiters_take_turns_in_order_and_never_overlap(server):
    order, inside = [], []

    async def hold(number):
        async with server.relay() as relay, await relay.leases.acquire("l") as lease:
            inside.append(number)
            await lease.commit(Commit().put("c", "r", number))
            order.append((inside.pop(), len(inside), lease.generation))

    async with server.relay() as relay, await relay.leases.acquire("l"):
        tasks = []
        for number in range(6):
            tasks.append(asyncio.create_task(hold(number)))
            await until(lambda: waiting(server) == len(tasks))
    await asyncio.gather(*tasks)
    assert order == [(number, 0, number + 2) for number in range(6)]


async def test_a_block_keeps_its_lease_and_is_cancelled_when_it_cannot(server, clock):
    async def work():
        async with await relay.leases.acquire("l", ttl=30):
            await asyncio.Event().wait()

    async with Proxy(server.port) as proxy, server.relay(proxy.url) as relay:
        working = asyncio.create_task(work())
        for _ in range(50):
            await relay.records.get("c", "r")
            await clock.advance(2)
        assert [lease.generation for lease in await listed(relay.leases.list())] == [1]
        proxy.losing_requests = True
        await clock.advance(31)
        with pytest.raises(trilane.Fenced, match="was lost"):
            await working


@pytest.mark.parametrize("crossing", [False, True], ids=["still held", "granted just then"])
async def test_a_wait_that_is_cancelled_leaves_the_lease_free(server, relay, other, crossing):
    held = await relay.leases.acquire("l")
    wanting = asyncio.create_task(other.leases.acquire("l"))
    await until(lambda: waiting(server))
    if crossing:
        other._link()._socket.transport.pause_reading()
        await held.release()
        await server.services.committer.settled()
    wanting.cancel()
    await asyncio.wait([wanting])
    other._link()._socket.transport.resume_reading()
    await until(lambda: not waiting(server))
    await held.release()
    assert (await relay.leases.acquire("l", wait=5)).generation == 2 + crossing


async def test_a_wait_ends_at_its_time_and_outlasts_breaks_longer_than_its_patience(server, clock):
    async with Proxy(server.port) as proxy, server.relay(proxy.url, retry_for=5) as relay:
        await relay.leases.acquire("l", ttl=1000)
        wanting = asyncio.create_task(relay.leases.acquire("l", wait=40))
        await until(lambda: waiting(server))
        proxy.cut()
        await until(lambda: proxy.connections == 2 and waiting(server))
        await relay.records.get("c", "r")
        await clock.advance(30, step=0.5)
        assert not wanting.done()
        await clock.advance(11, step=0.5)
        with pytest.raises(trilane.Conflict):
            await wanting


async def test_a_connection_waits_for_only_so_much(server):
    wire = await server.wire()
    replies = [await wire.ask("claim", prefix="", token=TOKEN, wait=True, id=n) for n in range(257)]
    assert [reply.get("code") for reply in replies[-2:]] == [None, "limit"]
    assert (await wire.ask("claim", prefix="", token=TOKEN, wait=True, id=1))["code"] == "invalid"
    wire.abort()
    await until(lambda: not any(server.services.coordinator._waiting._lines.values()))


async def test_commits_count_as_renewals_for_the_holder_too(relay, clock):
    lease = await relay.leases.acquire("l", ttl=10)
    for _ in range(3):
        await clock.advance(6)
        await lease.commit(Commit().put("c", "r", 1))
    async with lease:
        await relay.records.get("c", "r")
    assert not lease.lost
