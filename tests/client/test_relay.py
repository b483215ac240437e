import asyncio
import subprocess
import sys

import pytest

import trilane
from tests.support.server import TOKEN, LocalServer
from trilane import local
from trilane.client.address import Address
from trilane_protocol.requests import Open


@pytest.mark.parametrize(
    ("url", "uri"),
    [
        (None, "ws://127.0.0.1:7410/agentic"),
        ("https://relay.example/", "wss://relay.example/agentic"),
        ("wss://relay.example/a/b", "wss://relay.example/a/b/agentic"),
        ("ws://[::1]:9/agentic?token=x", "ws://[::1]:9/agentic"),
    ],
)
def test_urls(url, uri):
    assert Address(url, None).uri == uri


@pytest.mark.parametrize(
    "url", ["localhost:7410", "ftp://a", "http://", "http://a:b", "http://u:secret@a"]
)
def test_bad_urls(url):
    with pytest.raises(trilane.TrilaneError, match="TRILANE_URL") as refused:
        trilane.connect(url)
    assert "secret" not in str(refused.value)


async def test_a_generated_token_is_found_but_never_sent_to_another_machine(tmp_path):
    async with LocalServer(tmp_path / "anywhere", token=None) as server:
        async with trilane.connect(server.url) as relay:
            assert [info async for info in relay.streams()] == []
        assert Address(f"http://relay.example:{server.port}", None).token() is None


@pytest.mark.parametrize(
    ("token", "words"), [("wrong", "refused"), (None, "needs"), ("a b", "ASCII")]
)
async def test_a_bad_token_raises_at_once(server, token, words):
    with pytest.raises(trilane.Unauthorized, match=words):
        await server.relay(token=token).__aenter__()


async def test_a_token_that_is_made_during_the_attempt_to_connect(tmp_path, monkeypatch):
    async with LocalServer(tmp_path / "data", token=None) as server:
        found = iter([None])
        monkeypatch.setattr(local, "find_token", lambda port: next(found, server.token))
        async with trilane.connect(server.url) as relay:
            assert [info async for info in relay.streams()] == []


async def test_a_token_that_stops_working_raises(server):
    async with server.relay() as relay, relay.subscribe("s") as subscription:
        await server.restart(token="another")
        with pytest.raises(trilane.Unauthorized):
            await anext(subscription)


async def test_a_wrong_path_raises_at_once(server):
    with pytest.raises(trilane.TrilaneError, match="HTTP 404"):
        await server.relay(f"{server.url}/nowhere").__aenter__()


async def test_entering_waits_for_the_server_but_not_for_ever(server, clock):
    await server.stop()
    entering = asyncio.create_task(server.relay(f"{server.url}?token={TOKEN}").__aenter__())
    await clock.advance(11)
    with pytest.raises(trilane.Unreachable, match=r"refused.*trilane serve") as gone:
        await entering
    assert TOKEN not in str(gone.value)
    entering = asyncio.create_task(server.relay().__aenter__())
    await asyncio.sleep(0)
    await server.start()
    await (await entering).close()


async def test_closing_wakes_whoever_waits(server):
    async with server.relay() as relay:
        subscription = await relay.subscribe("s").__aenter__()
        waiting = asyncio.create_task(anext(subscription))
    with pytest.raises(trilane.Closed):
        await waiting


async def test_listing_goes_through_every_page(server):
    names = [f"job/{n:04}" for n in range(1200)]
    await asyncio.gather(*(server.commit(Open(name, "k")) for name in [*names, "other"]))
    async with server.relay() as relay:
        assert [info.stream async for info in relay.streams("job/")] == names


def test_importing_the_client_loads_nothing_of_the_server():
    code = "import sys, trilane; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = ("trilane.server", "trilane.core", "trilane_store", "uvicorn", "sqlite3", "click")
    assert "trilane.client.relay" in loaded
    assert [name for name in loaded if name.startswith(heavy)] == []


async def test_it_closes_at_any_moment_of_connecting(server):
    for turns in range(30):
        async with asyncio.timeout(10), server.relay(connect_within=None) as relay:
            link = relay._link()
            for _ in range(turns):
                await asyncio.sleep(0)
        assert link._task.done()
