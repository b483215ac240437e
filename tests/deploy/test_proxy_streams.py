"""The real server, client and commands, with a real proxy between them."""

import asyncio
import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed

import trilane
from tests.support import processes
from tests.support.clock import wait_until
from tests.support.processes import ServerProcess, spawn
from tests.support.wire import Wire

TOKEN = "a-token+for/tests="
IDLE_SECONDS = 2


@pytest.fixture(autouse=True)
def _token(_own_environment, monkeypatch):
    monkeypatch.setenv("TRILANE_TOKEN", TOKEN)


def test_commands_and_the_client_work_over_tls(process, start_proxy, prefix, monkeypatch):
    start_proxy(process.port, prefix=prefix)
    data = random.Random(1).randbytes(3 << 20)
    assert processes.trilane("pipe", "bytes", input=data).returncode == 0
    assert processes.trilane("tail", "bytes").stdout == data

    async def round_trip():
        async with trilane.connect() as relay:
            async with relay.produce("words") as out:
                await out.write("Hello 🔥")
            return [chunk.text async for chunk in relay.subscribe("words")]

    assert asyncio.run(round_trip()) == ["Hello 🔥"]

    monkeypatch.delenv("SSL_CERT_FILE")
    untrusting = processes.trilane("ls")
    assert untrusting.returncode == 1
    assert b"the certificate of https://localhost" in untrusting.stderr


@pytest.mark.parametrize("upset", ["reload", "crash"])
def test_upsetting_the_proxy_changes_no_byte(process, start_proxy, tmp_path, upset):
    proxy = start_proxy(process.port)
    output, part = tmp_path / "output", 2 << 20
    data = random.Random(2).randbytes(4 * part)
    with (
        output.open("wb") as file,
        ThreadPoolExecutor(1) as feeder,
        spawn("tail", "job", stdout=file) as tail,
        spawn("pipe", "job", bufsize=-1) as pipe,
    ):
        for start in range(0, 3 * part, part):
            feeder.submit(pipe.stdin.write, data[start : start + part])
            # As soon as this part begins to arrive, with the rest on its way.
            wait_until(lambda start=start: output.stat().st_size > start)
            getattr(proxy, upset)()
        feeder.submit(pipe.stdin.write, data[3 * part :]).result()
        pipe.stdin.close()
        assert (pipe.wait(), pipe.stderr.read()) == (0, b"")
        assert (tail.wait(), tail.stderr.read()) == (0, b"")
    assert output.read_bytes() == data
    assert processes.trilane("tail", "job").stdout == data


async def after_silence(proxy, seconds):
    """Uses a bare client, which neither pings nor comes back by itself."""
    wire = await Wire.connect(proxy.url, TOKEN)
    async with wire.socket:
        await wire.produce("quiet", ["before"])
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(wire.socket.wait_closed(), seconds)
        return await wire.produce("quiet", ["after"], seq=1)


def test_keepalive_carries_a_silent_connection_past_the_idle_timeout(start_proxy, tmp_path):
    """Field case 16."""
    with ServerProcess(tmp_path / "data", "--keepalive", str(IDLE_SECONDS / 4)) as server:
        proxy = start_proxy(server.port, idle_seconds=IDLE_SECONDS)
        assert asyncio.run(after_silence(proxy, 3 * IDLE_SECONDS))["op"] == "ack"


def test_without_keepalive_the_proxy_cuts_a_silent_connection(start_proxy, tmp_path):
    with ServerProcess(tmp_path / "data", "--keepalive", "3600") as server:
        proxy = start_proxy(server.port, idle_seconds=IDLE_SECONDS)
        with pytest.raises(ConnectionClosed):
            asyncio.run(after_silence(proxy, 30))


def test_a_backup_comes_through(process, start_proxy, prefix, tmp_path):
    start_proxy(process.port, prefix=prefix)
    assert processes.trilane("pipe", "s", input=b"x" * (20 << 20)).returncode == 0
    result = processes.trilane("backup", tmp_path / "b.db")
    assert (result.returncode, b"is intact: 1 stream" in result.stderr) == (0, True), result.stderr
