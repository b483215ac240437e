"""Workloads that show whether one consumer's load reaches anything else. Trilane only."""

import asyncio
import random
import socket
import sys
import time
from collections.abc import Sequence
from subprocess import PIPE

from trilane import connect
from trilane_store.committer import HURRY_SECONDS

from . import texts
from .meter import Figures, Meter, percentiles
from .systems.trilane import Trilane, Viewer, request
from .throughput import Hose

_LINK_BYTES_PER_SECOND = 1_000_000


class _SlowViewer(Viewer):
    """Reads at the speed of a slow link, and holds no more than such a link would."""

    pong: asyncio.Future

    def connection_made(self, transport) -> None:
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.transport.pause_reading()
        delay = len(data) / _LINK_BYTES_PER_SECOND
        asyncio.get_running_loop().call_later(delay, self._deliver, data)

    def _deliver(self, data: bytes) -> None:
        if not self.transport.is_closing():
            super().data_received(data)
            self.transport.resume_reading()

    def reply(self, message: dict) -> None:
        if message["op"] == "pong":
            self.pong.set_result(None)
        else:
            super().reply(message)


async def overtaking(system: Trilane, scale: float) -> Figures:
    chunks = texts.chunks(160_000, 100)
    await (await Hose(system, "backlog", chunks, 100).prepare()).pour()
    viewer = _SlowViewer(system, ["backlog"], [system.expect(chunks)], lambda *_: None, True)
    await system.connect(viewer, system.address.uri)
    waits = []
    for _ in range(max(int(10 * scale), 2)):
        await asyncio.sleep(random.uniform(0.2, 0.3))
        viewer.pong = asyncio.get_running_loop().create_future()
        sent = time.perf_counter()
        viewer.write(request("ping"))
        await viewer.pong
        waits.append(time.perf_counter() - sent)
    return {"slowest": 1000 * max(waits)}


async def stalled(system: Trilane, scale: float) -> Figures:
    chunks = texts.chunks(int(500_000 * scale), 1000)
    hose = await Hose(system, "hose", chunks, 1000).prepare()
    before = peak = system.memory()
    for _ in range(50):
        viewer = await system.viewer(["hose"], [system.expect(())], lambda *_: None)
        viewer.transport.pause_reading()
    working = asyncio.gather(hose.pour(), await hose.watch())
    while not working.done():
        await asyncio.wait([working], timeout=0.01)
        peak = max(peak, system.memory())
    await working
    return {"growth": (peak - before) / 1e6}


async def _probe(system: Trilane, *module: str) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        sys.executable, "-m", *module, stdin=PIPE, stdout=PIPE, env=system.environment()
    )


async def cancel_of_a_flood(system: Trilane, scale: float) -> Figures:
    flooder, waits = await _probe(system, "bench.steerers", "flood"), []
    try:
        async with connect(system.url, token=system.token) as relay:
            for _ in range(max(int(100 * scale), 2)):
                # The server commits less at a time after a cancel, which would help the next.
                await asyncio.sleep(HURRY_SECONDS)
                flooder.stdin.write(b"\n")
                await flooder.stdout.readline()
                await asyncio.sleep(random.uniform(0.05, 0.1))
                asked = time.monotonic()
                await relay.cancel("flood", wait=False)
                waits.append(float(await flooder.stdout.readline()) - asked)
    finally:
        flooder.kill()
        await flooder.wait()
    return percentiles(waits)


async def under_load(system: Trilane, scale: float, probe: Sequence[str]) -> Figures:
    """The latencies that a probe prints, during a firehose and a replay."""
    chunks = texts.chunks(int(3_000_000 * scale), 100)
    old = await Hose(system, "old", chunks, 100).prepare()
    await old.pour()
    live = await Hose(system, "live", chunks, 100).prepare()
    watching = await live.watch()
    pinger = await _probe(system, *probe)
    try:
        await pinger.stdout.readline()
        with Meter(system) as meter:
            working = asyncio.gather(live.pour(), watching)
            while not working.done():
                await (await old.watch())
    finally:
        pinger.stdin.close()
        latencies, _ = await pinger.communicate()
    return percentiles([float(word) for word in latencies.split()]) | meter.loads()
