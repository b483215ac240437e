"""Three nodes behind nginx, under the checker that compares acked, delivered and stored chunks."""

import asyncio
import contextlib
import random
import signal
from types import SimpleNamespace

import pytest

from tests.deploy.programs import need
from tests.deploy.proxies import Nginx
from tests.faults.ledger import Ledger
from tests.support.clock import until
from tests.support.processes import ServerProcess
from tests.support.wire import Wire


@pytest.mark.timeout(600)
async def test_nothing_is_lost_or_doubled(tmp_path, postgres, database, monkeypatch, pytestconfig):
    need("nginx")
    monkeypatch.setenv("TRILANE_TOKEN", "a-token")
    draw, aside = random.Random(10), asyncio.to_thread
    async with contextlib.AsyncExitStack() as stack:
        nodes = [
            stack.enter_context(ServerProcess(tmp_path / str(number), "--store", database))
            for number in range(3)
        ]
        proxy = Nginx(tmp_path / "proxy", [node.port for node in nodes])
        await aside(proxy.start)
        stack.push_async_callback(aside, proxy.kill)
        monkeypatch.setenv("SSL_CERT_FILE", str(proxy.authority))
        ledger = Ledger(SimpleNamespace(url=proxy.url, token="a-token"), draw)

        async def works():
            marks = [(one, one.acked + 3, one.delivered) for one in ledger.accounts]
            await until(lambda: all(one.acked > a and one.delivered > d for one, a, d in marks))

        async with ledger.load(coming_back=True):
            await works()
            for _ in range(pytestconfig.getoption("kills") // 5):
                await aside(draw.choice(nodes).crash)
                await works()
            for node in nodes:
                assert await aside(node.stop) == 0
                await aside(node.start)
            await works()
            for node in nodes:
                node.popen.send_signal(signal.SIGSTOP)
                wire = await Wire.connect(nodes[nodes.index(node) - 1].url, "a-token")
                await wire.produce(f"meanwhile/{node.port}", ["x"], seq=0)
                wire.abort()
                node.popen.send_signal(signal.SIGCONT)
                await works()
            for _ in range(2):
                await aside(postgres.stop)
                await aside(postgres.start)
                await works()
        await ledger.check(everything=True)
        assert any(account.refusals for account in ledger.accounts)
        assert not [node.log for node in nodes if "Traceback" in node.log]
