import asyncio
import signal

import pytest

import trilane
from tests.support.reading import files_with, texts
from tests.support.wire import Wire


@pytest.mark.parametrize("changes", [30, 60, 100, 160])
async def test_a_crash_in_mid_erasure_finishes_at_the_next_start(victim, changes):
    chunks = ["first", *["SECRET " * 10_000] * 100, "last"]
    wire = await Wire.connect(victim.url, victim.token)
    await wire.fill("s", chunks, per_frame=10)
    await wire.socket.close()
    victim.stop()

    victim.launch(moment="start", changes=changes)
    assert victim.listens()
    wire = await Wire.connect(victim.url, victim.token)
    reply = await wire.ask("erase", stream="s", from_=1, to=100, key="k", reason="r")
    assert (reply["done"], await asyncio.to_thread(victim.popen.wait, 30)) == (
        False,
        -signal.SIGKILL,
    )
    wire.abort()
    victim.disk.cut_power(victim.random, 0.5)
    assert files_with(victim.data, "SECRET")

    victim.start()
    while files_with(victim.data, "SECRET"):
        await asyncio.sleep(0.05)
    async with trilane.connect(victim.url, token=victim.token) as relay:
        assert await texts(relay, "s") == ["first", "last"]
        assert len(await texts(relay, "$erasures")) == 1
