import asyncio

import pytest

import trilane
from tests.support.reading import becomes, listed, status, texts
from tests.support.stores import tidy
from tests.support.wire import numbered
from trilane import Commit

pytestmark = pytest.mark.both_stores

HOUR = 3600


async def pass_time(server, clock, seconds):
    """Clients are away meanwhile, since they would take such a leap for a dead link."""
    await clock.advance(seconds, step=seconds)
    for _ in range(3):
        await clock.advance(11, step=11)
        await asyncio.sleep(0.05)
    await server.services.committer.settled()


async def first_offset(server, clock, name, wanted):
    while (await server.services.store.stream(name)).first_offset < wanted:
        await clock.advance(2)
        await asyncio.sleep(0.005)
    return (await server.services.store.stream(name)).first_offset


async def test_only_an_ephemeral_stream_goes_and_only_a_day_after_its_ending(server, clock):
    async with server.relay() as relay:
        for name, lifecycle in [("kept", None), ("brief", "ephemeral"), ("retried", "ephemeral")]:
            async with relay.produce(name, lifecycle=lifecycle) as out:
                await out.write("x")
    await pass_time(server, clock, 23 * HOUR)
    assert await status(server, "brief") == "completed"
    async with server.relay() as relay, relay.produce("retried"):
        pass
    await server.restart()
    await pass_time(server, clock, 2 * HOUR)
    assert [await status(server, name) for name in ("brief", "retried")] == ["absent", "completed"]
    await pass_time(server, clock, 10_000 * HOUR)
    async with server.relay() as relay:
        assert [info.stream for info in await listed(relay.streams())] == ["kept"]
        assert await texts(relay, "kept") == ["x"]


async def test_a_window_by_age_keeps_exactly_what_is_younger(server, clock):
    for day in range(4):
        async with server.relay() as relay:
            await relay.commit(Commit().append("s", numbered(100, start=100 * day, size=300)))
        await pass_time(server, clock, 24 * HOUR)
    async with server.relay() as relay:
        await relay.retention.set("s", age=60 * HOUR)
    assert await first_offset(server, clock, "s", 1) == 200
    await pass_time(server, clock, 24 * HOUR)
    assert await first_offset(server, clock, "s", 201) == 300
    await pass_time(server, clock, 24 * HOUR)
    assert await first_offset(server, clock, "s", 301) == 400


async def test_the_narrowest_rule_applies_and_a_window_by_bytes_rolls(server, relay, clock):
    names = ["log/a", "log/keep/b", "log/keep/c", "other"]
    await relay.retention.set(prefix="log/keep/")
    await relay.retention.set("log/keep/c", bytes=500_000)
    await relay.retention.set(prefix="", bytes=1)
    await relay.retention.remove(prefix="")
    await relay.retention.set(prefix="log/", bytes=200_000)
    assert len(await listed(relay.retention.list())) == 3
    for turn in (1, 2):
        for name in names:
            await relay.commit(Commit().append(name, numbered(1000, size=997)))
        await clock.advance(11)
        for name, count in [("log/a", 200), ("log/keep/c", 500)]:
            kept = 1000 * turn - await first_offset(server, clock, name, 1000 * turn - count - 70)
            assert count <= kept <= count + 70
    assert [(await relay.describe(name)).first_offset for name in names[1::2]] == [0, 0]


async def test_a_rule_for_everything_spares_the_servers_own_streams(server, relay, clock):
    await relay.commit(Commit().append("s", "x"))
    await relay.erase("s", reason="r")
    await relay.retention.set(prefix="", age=1)
    await clock.advance(12)
    await first_offset(server, clock, "s", 1)
    assert [(await relay.describe(n)).first_offset for n in ("$commits", "$erasures")] == [0, 0]
    for attempt in (relay.trim("$erasures", 1), relay.delete("$commits")):
        with pytest.raises(trilane.Refused) as refused:
            await attempt
        assert refused.value.code == "forbidden"


async def test_viewers_are_told_of_a_trim_and_of_a_deletion(server, relay):
    await relay.commit(Commit().append("s", numbered(10)))
    stalled, live = await server.wire(), relay.subscribe("s", offset=9)
    await stalled.ask("subscribe", stream="s")
    await anext(live)
    assert (await relay.trim("s", 4), await relay.trim("s", 2)) == (4, 4)
    assert (await stalled.receive()).items() >= {"gap": True, "offset": 4}.items()
    await relay.delete("s")
    with pytest.raises(trilane.Gap):
        await anext(live)


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.sqlite_only
async def test_room_is_given_back_in_small_steps_between_commits(server, relay, crash):
    wire, store = await server.wire(), server.services.store
    await wire.fill("big", numbered(100, size=400_000), per_frame=5)
    await relay.commit(Commit().append("big2", "kept", end="completed"))
    async with store._turn:
        deleting = asyncio.create_task(relay.delete("big"))
        await asyncio.sleep(0.05)
    await deleting
    count = "SELECT count(*) FROM segments"
    await relay.commit(Commit().append("meanwhile", "x", end="completed"))
    assert (await store._reader.query(count))[0][0] > 50
    if crash:
        await server.crash()
    await tidy(server.services.store)
    await server.restart()
    assert (server.settings.data / "trilane.db").stat().st_size < 1_000_000
    assert await texts(relay, "big2") == ["kept"]
    await becomes(server, "meanwhile", "completed")
