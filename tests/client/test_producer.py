import asyncio
import shutil
import signal

import pytest

import trilane
from tests.support.clock import until
from tests.support.proxy import Proxy
from tests.support.stores import contents, delete
from tests.support.wire import numbered

pytestmark = pytest.mark.both_stores


async def stored(server, name="s"):
    return await contents(server.services.store, name)


async def ending(server):
    stream = await server.services.store.stream("s")
    return stream.status, stream.exit_code


async def write_all(out, chunks):
    for chunk in chunks:
        await out.write(chunk)


async def test_each_write_is_a_chunk_and_they_travel_in_batches(server, relay):
    chunks = [*numbered(20_000), "", "\ud83d", "x" * 2**20]
    async with relay.produce("s", meta={"a": 1}) as out:
        await write_all(out, chunks)
    assert (out.stored, out.incarnation) == (len(chunks), 1)
    assert await stored(server) == chunks
    assert await ending(server) == ("completed", None)
    assert sum(server.disk.groups) < 500


async def test_tokens_are_sent_without_a_flush_or_a_timer(server, relay, monkeypatch):
    viewer = await server.wire()
    await viewer.ask("subscribe", stream="s", credit=9)
    async with relay.produce("s") as out:
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: 0.0)
        await write_all(out, "abc")
        await asyncio.sleep(0)
        assert out._sender.sent == 3
        monkeypatch.undo()
        assert await viewer.chunks(3) == ["a", "b", "c"]


async def test_9_one_huge_string(server, relay):
    text = "é🔥 twenty megabytes\n" * (20_000_000 // 24)
    async with relay.produce("s") as out:
        await out.write(text)
    subscription = relay.subscribe("s")
    assert "".join([chunk.text async for chunk in subscription]) == text
    assert subscription.ending == ("completed", None)


async def test_a_message_that_is_not_text_is_never_split(server, relay):
    async with relay.produce("s", content_type="application/json") as out:
        with pytest.raises(trilane.Refused) as refused:
            await out.write('"' + "x" * 2**20 + '"')
        assert refused.value.code == "too-large"
        await out.write("{}")
    assert await stored(server) == ["{}"]


async def test_tasks_that_share_a_producer_keep_their_order_and_their_writes_whole(server, relay):
    writes = ["a" * 3_000_000, "b", "c" * 2_000_000, "d"]
    async with relay.produce("s", window=100_000) as out:
        await asyncio.gather(*map(out.write, writes))
    assert "".join(await stored(server)) == "".join(writes)


async def test_an_exception_ends_it_as_failed(server, relay):
    async def fail():
        async with relay.produce("s") as out:
            await write_all(out, "ab")
            raise KeyError

    with pytest.raises(KeyError):
        await fail()
    assert (await stored(server), await ending(server)) == (["a", "b"], ("failed", None))


async def test_a_cancellation_ends_it_as_cancelled(server, relay):
    written = asyncio.Event()

    async def work():
        async with relay.produce("s") as out:
            await write_all(out, "ab")
            written.set()
            await asyncio.Future()

    task = asyncio.create_task(work())
    await written.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await stored(server), await ending(server)) == (["a", "b"], ("cancelled", None))


async def test_choosing_the_ending(server, relay):
    async with relay.produce("s") as out:
        with pytest.raises(trilane.Refused, match="status"):
            await out.end("done")
        await out.end("failed", exit_code=7)
        with pytest.raises(trilane.Closed):
            await out.write("late")
    assert await ending(server) == ("failed", 7)
    with pytest.raises(trilane.Closed):
        await out.write("later")


async def test_mistakes_are_refused_where_they_are_made(relay):
    with pytest.raises(trilane.Refused, match="control characters"):
        relay.produce("a\nb")
    with pytest.raises(trilane.Closed, match="with"):
        await relay.produce("s").write("a")
    async with relay.produce("s") as out:
        with pytest.raises(TypeError, match="NoneType"):
            await out.write(None)


async def test_a_full_window_makes_the_writer_wait(server, relay, clock):
    chunks = numbered(3000, size=1000)
    async with relay.produce("s", window=200_000) as out:
        server.disk.ready.clear()
        writing = asyncio.create_task(write_all(out, chunks))
        await until(lambda: server.services.committer.pending_bytes > 190_000)
        await clock.advance(300, step=5)  # A slow server is not an unreachable one.
        assert not writing.done()
        assert server.services.committer.pending_bytes < 300_000
        server.disk.ready.set()
        await writing
    assert await stored(server) == chunks


@pytest.mark.parametrize("lost", ["losing_requests", "losing_replies"])
async def test_what_was_lost_with_a_connection_is_stored_once(server, lost):
    chunks = numbered(90)
    async with Proxy(server.port) as proxy, server.relay(proxy.url) as relay:
        async with relay.produce("s") as out:
            await write_all(out, chunks[:30])
            await out.flush()
            setattr(proxy, lost, True)
            await write_all(out, chunks[30:60])
            await (await server.wire()).rest()
            proxy.cut()
            setattr(proxy, lost, False)
            await write_all(out, chunks[60:])
        assert proxy.connections == 2
    assert await stored(server) == chunks


async def test_16_a_silent_link_outlasts_an_idle_timeout_and_a_dead_one_is_replaced(server, clock):
    async with Proxy(server.port, idle_timeout=30) as proxy, server.relay(proxy.url) as relay:
        async with relay.produce("s") as out, relay.subscribe("s") as viewer:
            await clock.advance(600, step=2)
            assert proxy.connections == 1
            proxy.freeze()
            await out.write("a")
            await clock.advance(25)
            assert (proxy.connections, out.stored) == (1, 0)
            await clock.advance(45)
            assert proxy.connections == 2
            assert (await anext(viewer)).text == "a"
        assert await stored(server) == ["a"]


async def test_it_sends_again_after_unavailable(server, relay):
    async with relay.produce("s") as out:
        await out.write("a")
        await out.flush()
        server.disk.broken, commits = True, len(server.disk.groups)
        await out.write("b")
        await until(lambda: len(server.disk.groups) > commits + 1)
        server.disk.broken = False
        await out.write("c")
    assert await stored(server) == ["a", "b", "c"]


async def test_a_fence_raises(server, relay):
    async def overtaken():
        async with relay.produce("s") as old, relay.produce("s") as new:
            await new.write("new")
            await old.write("old")

    with pytest.raises(trilane.Fenced, match="incarnation 2") as fenced:
        await overtaken()
    assert fenced.value.unconfirmed == ["old"]
    assert (await stored(server), await ending(server)) == (["new"], ("completed", None))


async def test_it_gives_up_and_says_what_was_not_stored(server, relay, clock):
    out = await relay.produce("s").__aenter__()
    await out.write("kept")
    await out.flush()
    await server.stop()
    await clock.advance(100)  # With nothing to send, there is nothing to give up on.
    await write_all(out, ["é", "bc", b"\xf0"])
    leaving = asyncio.create_task(out.__aexit__(None, None, None))
    await clock.advance(58)
    assert not leaving.done()
    await clock.advance(3)
    with pytest.raises(trilane.Unreachable, match=r"after 6\d s .* 3 chunks, 5 bytes") as gone:
        await leaving
    assert gone.value.unconfirmed == ["é", "bc", "\udcf0"]


@pytest.mark.sqlite_only
async def test_it_fails_loudly_when_the_server_has_less_than_it_acked(server, relay, tmp_path):
    out = await relay.produce("s").__aenter__()
    older = shutil.copytree(server.settings.data, tmp_path / "older")
    await out.write("a")
    await out.flush()
    await server.restart(data=older)
    await out.write("b")
    with pytest.raises(trilane.TrilaneError, match="confirmed 1 chunks, and now has 0"):
        await out.end()


async def test_it_does_not_bring_a_deleted_stream_back(server, relay):
    out = await relay.produce("s").__aenter__()
    await server.commit(delete("s"))
    await server.restart()
    with pytest.raises(trilane.Refused, match="epoch"):
        await out.end()
    assert await ending(server) == ("absent", None)


async def test_text_after_bytes_that_end_in_mid_character_stays_in_order(relay):
    async with relay.produce("s") as out:
        await write_all(out, ["start", b" caf\xe9", " next"] * 100)
    read = b"".join([data async for data in relay.subscribe("s").as_bytes()])
    assert read == b"start caf\xe9 next" * 100


async def test_closing_does_not_wait_for_a_frozen_server(process):
    async with trilane.connect() as relay:
        out = await relay.produce("s", window=10**8).__aenter__()
        process.popen.send_signal(signal.SIGSTOP)
        await out.write(b"x" * 30_000_000)
    assert sum(map(len, out.error.unconfirmed)) == 30_000_000
