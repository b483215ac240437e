"""Ways in which other streaming systems have lost output, at the level of the wire."""

import asyncio

import pytest

from tests.support.stores import contents
from tests.support.wire import Wire, numbered
from trilane.core.hub import Bounds
from trilane.core.ring import OVERHEAD

pytestmark = pytest.mark.both_stores

both_dialects = pytest.mark.parametrize("extended", [False, True], ids=["base", "v1"])


@both_dialects
async def test_1_a_viewer_without_credit_misses_nothing(server, extended):
    await server.restart(bounds=Bounds(ring=100_000))
    viewer, chunks = await server.wire(extended), numbered(100_000)
    await viewer.ask("subscribe", stream="s")
    await (await server.wire()).fill("s", chunks, per_frame=1000)
    assert not [message for message in await viewer.rest() if "op" not in message]
    received = []
    for credit in (1, 999, 99_000):
        await viewer.send("credit", stream="s", credit=credit)
        received += await viewer.chunks(credit, len(received))
    assert received == chunks


@both_dialects
async def test_2_a_loud_stream_does_not_starve_a_quiet_one(server, extended):
    agent, viewer = await server.wire(), await server.wire(extended, max_queue=1)
    await viewer.ask("subscribe", stream="quiet", credit=10)
    await viewer.ask("subscribe", stream="loud", credit=10**6)
    await agent.fill("loud", numbered(4000, size=5000))
    await agent.produce("quiet", ["psst"])
    loud = 0
    while "op" in (message := await viewer.receive()) or message["stream"] == "loud":
        loud = message.get("offset", loud)
    assert message.get("chunks", [message.get("chunk")]) == ["psst"]
    assert loud < 1000


async def test_3_what_has_left_the_ring_comes_from_disk(server):
    await server.restart(bounds=Bounds(ring=2000 * 103 + 20 * OVERHEAD))
    agent, live, late = [await server.wire() for _ in range(3)]
    chunks, statistics = numbered(2500, size=99), server.services.hub.statistics
    await live.ask("subscribe", stream="s")
    await agent.fill("s", chunks)
    await late.send("subscribe", stream="s", from_=2000, credit=500)
    assert await late.chunks(500, start=2000) == chunks[2000:]
    assert statistics().store_reads == 0
    assert (await late.ask("subscribe", stream="s", from_=5, credit=9999))["gap"] is False
    assert await late.chunks(2495, start=5) == chunks[5:]
    assert statistics().store_reads > 0


async def test_replay_hands_over_to_live_while_the_producer_writes(server):
    await server.restart(bounds=Bounds(ring=30_000, backlog=100_000))
    chunks = numbered(6000, size=200)
    agent = await server.wire()
    writing = asyncio.create_task(agent.fill("s", chunks, per_frame=13))

    async def watch(after):
        viewer = await server.wire()
        while (await viewer.ask("subscribe", stream="s", last=0))["nextOffset"] < after:
            await viewer.rest()
        await viewer.send("subscribe", stream="s", credit=10**6)
        return await viewer.chunks(len(chunks))

    await asyncio.sleep(0)
    assert await asyncio.gather(*map(watch, (1, 1000, 3000, 5000))) == [chunks] * 4
    await writing


async def test_4_lost_acks_and_a_restart_double_nothing(server):
    chunks = numbered(60)
    await (await server.wire()).fill("s", chunks[:50], per_frame=7)
    await server.crash()
    assert (await (await server.wire()).produce("s", chunks))["seq"] == 60
    assert await contents(server.services.store) == chunks


@both_dialects
async def test_6_a_fence_survives_a_restart(server, extended):
    agent = await server.wire()
    await agent.produce("s", ["old"], incarnation=1)
    await agent.produce("s", ["new"], incarnation=2)
    await server.crash()
    old = await server.wire(extended)
    assert (await old.ask("produce", stream="s", incarnation=1, chunk="x"))["code"] == "fenced"
    assert await contents(server.services.store) == ["old", "new"]


async def test_8_stalled_viewers_cost_no_memory_and_hold_nobody_up(process):
    def connect(**options):
        return Wire.connect(process.url, process.token, **options)

    stalled = [await connect(max_queue=1) for _ in range(50)]
    agent, healthy = await connect(), await connect()
    for viewer in (*stalled, healthy):
        await viewer.ask("subscribe", stream="s", credit=10**9)
    chunks, memory = numbered(20, size=50_000), [process.memory]
    for megabyte in range(500):
        await agent.produce("s", chunks, seq=20 * megabyte)
        assert await healthy.chunks(20, start=20 * megabyte) == chunks
        memory.append(process.memory)
    assert max(memory) - memory[0] < 100 << 20
    assert max(memory) - max(memory[:250]) < 15 << 20
    assert await stalled[0].chunks(100) == chunks * 5
    for wire in (*stalled, agent, healthy):
        wire.abort()


async def test_11_the_exact_tail_and_then_the_ending(server):
    agent, chunks = await server.wire(), numbered(100)
    await agent.produce("s", chunks)
    await agent.ask("end", stream="s", incarnation=1, seq=100, status="completed")
    for _ in range(2):
        for offset in (0, 99, 100):
            viewer = await server.wire()
            await viewer.ask("subscribe", stream="s", from_=offset, credit=100 - offset)
            assert await viewer.chunks(100 - offset, offset) == chunks[offset:]
            ended = await viewer.receive()
            assert (ended["op"], ended["status"], ended["nextOffset"]) == (
                "ended",
                "completed",
                100,
            )
        await server.crash()


async def test_14_viewers_see_where_an_attempt_starts_and_can_start_there(server):
    def gist(messages):
        return [
            m.get("chunks") or (m["op"], m.get("offset"), m.get("incarnation")) for m in messages
        ]

    agent, live = await server.wire(), await server.wire()
    await agent.produce("s", ['{"tool":'], incarnation=1)
    await live.ask("subscribe", stream="s", credit=9)
    await live.chunks(1)
    await agent.ask("end", stream="s", incarnation=1, seq=1, status="failed")
    await agent.produce("s", ['{"tool":', '"ls"}'], incarnation=2)
    second = [("started", 1, 2), ['{"tool":', '"ls"}']]
    assert gist(await live.rest()) == [("ended", None, None), *second]

    await server.crash()
    late = await server.wire()
    await late.ask("subscribe", stream="s", credit=9)
    assert gist([await late.receive() for _ in range(4)]) == [
        ("started", 0, 1),
        ['{"tool":'],
        *second,
    ]
    (entry,) = (await late.ask("list"))["streams"]
    await late.ask("subscribe", stream="s", from_=entry["attemptOffset"], credit=9)
    assert gist([await late.receive() for _ in range(2)]) == second


async def test_memory_does_not_grow_with_the_variety_of_commit_sizes(process):
    agent, chunk = await Wire.connect(process.url, process.token), "x" * 60_000
    before, seq = process.memory, 0
    for count in range(1, 90):
        seq = (await agent.produce("s", [chunk] * count, seq))["seq"]
    agent.abort()
    assert process.memory - before < 100 << 20  # Of 240 MB.
