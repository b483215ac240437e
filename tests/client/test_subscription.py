import asyncio
import json

import pytest

import trilane
from tests.support.clock import until
from tests.support.proxy import Proxy
from tests.support.stores import delete, trim
from tests.support.wire import numbered
from trilane.client import link, receiver
from trilane_store.cursors import cursor_key

pytestmark = pytest.mark.both_stores


async def store(relay, chunks, name="s"):
    async with relay.produce(name) as out:
        for chunk in chunks:
            await out.write(chunk)


async def texts(subscription):
    return [chunk.text async for chunk in subscription]


async def read_bytes(subscription):
    return b"".join([data async for data in subscription.as_bytes()])


async def cursor(server):
    await (await server.wire()).rest()
    await server.services.committer.settled()
    record = await server.services.store.record(*cursor_key("s", "c"))
    return record and json.loads(record.value)["offset"]


async def test_it_waits_for_the_stream_and_stops_at_its_ending(relay):
    async with relay.subscribe("s") as subscription:
        await store(relay, "ab")
        assert [chunk async for chunk in subscription] == [(0, "a", 1), (1, "b", 1)]
    assert subscription.ending == ("completed", None)
    assert await texts(subscription) == []


async def test_chunks_say_which_attempt_wrote_them(relay):
    await store(relay, "ab")
    await store(relay, "cd")
    assert [chunk.incarnation async for chunk in relay.subscribe("s", offset=1)] == [1, 2, 2]
    (info,) = [info async for info in relay.streams()]
    assert await texts(relay.subscribe("s", offset=info.attempt_offset)) == ["c", "d"]
    assert await texts(relay.subscribe("s", last=1)) == ["d"]


async def test_without_following(relay):
    with pytest.raises(trilane.NotFound):
        await texts(relay.subscribe("s", follow=False))
    async with relay.produce("s") as out:
        assert await texts(relay.subscribe("s", follow=False)) == []
        await out.write("a")
        await out.flush()
        async with relay.subscribe("s", follow=False) as subscription:
            await out.write("b")
            await out.flush()
            assert (await texts(subscription), subscription.ending) == (["a"], None)


async def test_several_subscriptions_to_one_stream(relay):
    readers = [asyncio.create_task(texts(relay.subscribe("s"))) for _ in range(3)]
    await store(relay, numbered(3000))
    assert await asyncio.gather(*readers) == [numbered(3000)] * 3
    assert [link.failure is None for link in relay._links] == [True, False, False]


async def test_a_cursor_does_not_pass_half_a_character(relay):
    async with relay.produce("s") as out:
        await out.write("a")
        await out.write("\ud83d")
        await out.write("")
        await out.flush()
        assert await read_bytes(relay.subscribe("s", cursor="c", follow=False)) == b"a"
        await out.write("\udd25\ud83d")
    assert await read_bytes(relay.subscribe("s", cursor="c")) == "🔥\ufffd".encode()
    assert await read_bytes(relay.subscribe("s", cursor="c")) == b""


async def test_a_wait_can_be_cancelled_and_the_ways_of_reading_mixed(relay):
    subscription = relay.subscribe("s")
    for _ in range(5):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(subscription), 0.001)
    await store(relay, numbered(1000))
    assert (await anext(subscription)).text == "0\n"
    batch = await anext(subscription.batches())
    assert [chunk.text for chunk in batch] == numbered(len(batch), 1)
    assert await read_bytes(subscription) == "".join(numbered(1000)[1 + len(batch) :]).encode()


async def test_5_a_hundred_reconnects_during_a_stream(server, relay):
    tokens, received = numbered(2000), []

    async def read(subscription):
        async for chunk in subscription:
            received.append(chunk.text)

    async with Proxy(server.port) as proxy, server.relay(proxy.url) as far:
        reading = asyncio.create_task(read(far.subscribe("s")))
        async with relay.produce("s") as out:
            for start in range(0, 2000, 20):
                for token in tokens[start : start + 20]:
                    await out.write(token)
                    await asyncio.sleep(0)
                await until(lambda start=start: len(received) > start)
                proxy.cut()
        await reading
    assert received == tokens
    assert proxy.connections >= 90


async def test_7_an_emoji_cut_between_chunks_is_whole_again(server, relay):
    live = [relay.subscribe(name) for name in ("halves", "bytes")]
    reading = asyncio.gather(*map(read_bytes, live))
    fire = "🔥".encode()
    for name, pieces in [("halves", ["\ud83d", "\udd25"]), ("bytes", [fire[:2], fire[2:]])]:
        async with relay.produce(name) as out:
            for piece in pieces:
                await out.write(piece)
                await out.flush()
    assert await reading == [fire, fire]
    await server.restart()
    assert [await read_bytes(relay.subscribe(name)) for name in ("halves", "bytes")] == [fire, fire]
    assert await texts(relay.subscribe("halves")) == ["\ud83d", "\udd25"]


async def test_credit_follows_the_caller(relay):
    chunks = numbered(3000, size=10_000)
    await store(relay, chunks)
    subscription = relay.subscribe("s")
    assert (await anext(subscription)).offset == 0
    for _ in range(200):
        await anext(relay.streams())
    assert subscription._reading.receiver._received * 10_000 <= 1.1 * receiver.WINDOW_BYTES
    assert await texts(subscription) == chunks[1:]


async def test_memory_is_bounded_when_chunks_suddenly_grow(relay):
    chunks = numbered(50) + numbered(60, size=1_000_000)
    async with relay.produce("s") as out:
        await out.write(chunks[0])
        subscription = relay.subscribe("s")
        await anext(subscription)
        for chunk in chunks[1:]:
            await out.write(chunk)
    assert subscription._reading.receiver._waiting_bytes < receiver.MAX_WAITING_BYTES + 1_100_000
    assert await texts(subscription) == chunks[1:]


async def test_a_cursor_is_moved_only_past_what_the_caller_has_finished(server, relay, clock):
    await store(relay, "abcde")
    subscription = relay.subscribe("s", cursor="c")
    assert [(await anext(subscription)).text for _ in range(3)] == ["a", "b", "c"]
    await clock.advance(2)
    assert await cursor(server) == 2
    await subscription.checkpoint()
    assert await cursor(server) == 3
    assert await texts(subscription) == ["d", "e"]
    assert await cursor(server) == 5


async def test_a_loop_that_is_left_early_resumes_at_the_chunk_it_was_on(server):
    async with server.relay() as relay:
        await store(relay, "abcde")
        for last in "bd":
            async for chunk in relay.subscribe("s", cursor="c"):
                if chunk.text == last:
                    break
        assert len(relay._links) == 1
    async with server.relay() as relay:
        assert await texts(relay.subscribe("s", cursor="c")) == ["d", "e"]


async def test_an_exception_leaves_its_chunk_unfinished(server):
    async def work():
        async with server.relay() as relay:
            await store(relay, "abc")
            subscription = relay.subscribe("s", cursor="c")
            async for chunk in subscription:
                if chunk.text == "c":
                    raise KeyError

    with pytest.raises(KeyError):
        await work()
    assert await cursor(server) == 2


async def test_a_gap_raises_and_says_where_to_go_on(server, relay):
    await store(relay, "abcde")
    await server.commit(trim("s", 3))
    with pytest.raises(trilane.Gap) as gap:
        await texts(relay.subscribe("s", offset=1))
    assert await texts(relay.subscribe("s", offset=gap.value.offset)) == ["d", "e"]


async def test_a_history_replaced_during_a_break_is_a_gap_after_what_had_arrived(server):
    agent = await server.wire()
    await agent.produce("s", ["a", "b"])
    async with Proxy(server.port) as proxy, server.relay(proxy.url) as relay:
        subscription = relay.subscribe("s")
        await anext(subscription)
        proxy.losing_replies = True
        await server.commit(delete("s"))
        await agent.produce("s", numbered(9))
        await agent.rest()
        proxy.cut()
        proxy.losing_replies = False
        assert (await anext(subscription)).text == "b"
        with pytest.raises(trilane.Gap, match="replaced"):
            await anext(subscription)


async def test_it_gives_up_on_a_server_that_stays_away(server, relay, clock):
    async with relay.subscribe("s") as subscription:
        reading = asyncio.create_task(texts(subscription))
        await server.stop()
        await clock.advance(65)
        with pytest.raises(trilane.Unreachable):
            await reading


def test_backoff_is_jittered_and_bounded():
    crowd = [[next(delays) for _ in range(12)] for delays in (link.backoff() for _ in range(500))]
    assert max(delays[0] for delays in crowd) <= link.FIRST_DELAY
    fifths = {int(5 * delays[-1] / link.MAX_DELAY) for delays in crowd}
    assert fifths == {0, 1, 2, 3, 4}


async def test_17_a_restart_under_500_viewers(process):
    chunks = numbered(400, size=5000)
    expected, watching, memory = "".join(chunks), [], []

    async def watch():
        async with trilane.connect(connect_within=60) as relay:
            position = 0
            async for chunk in relay.subscribe("s"):
                if not position:
                    watching.append(relay)
                assert expected.startswith(chunk.text, position)
                position += len(chunk.text)
            return position

    viewers = asyncio.gather(*(watch() for _ in range(500)))
    async with trilane.connect() as relay, relay.produce("s") as out:
        await out.write(chunks[0])
        await until(lambda: len(watching) == 500)
        process.kill()
        for chunk in chunks[1:]:
            await out.write(chunk)
        await asyncio.to_thread(process.start)
        before = process.memory
    while not viewers.done():
        memory.append(process.memory)
        await asyncio.wait([viewers], timeout=0.05)
    assert await viewers == [len(expected)] * 500
    assert max(memory) - before < 100 << 20  # A gigabyte was delivered.
