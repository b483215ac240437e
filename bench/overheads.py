"""What scoped tokens and sweeping cost the fleet. Trilane only."""

import asyncio
import statistics
import time

from trilane import connect

from . import paced, texts
from .meter import Figures, percentiles
from .sockets import BenchError
from .systems.trilane import Trilane
from .throughput import Hose

_STREAM_BYTES = 50_000_000
#: What the fleet itself may have stored by the end.
_FLEETS_BYTES = 100_000_000


async def scoped_tokens(system: Trilane, scale: float) -> Figures:
    """Short runs take turns on one server, since the machine's own noise is more than the cost."""
    async with connect(system.url, token=system.token) as relay:
        key = await relay.tokens.signing_key()
    rates = {None: [], key: []}
    for number, system.signing_key in enumerate([None, key, key, None] * 3):
        system.scope = f"turn{number:02}/"
        figures = await paced.run(system, paced.Fleet(seconds=4 * scale, prefix=system.scope))
        rates[system.signing_key].append(figures["per_cpu"])
        system.disconnect()
    return {"cost": statistics.median(rates[None]) / statistics.median(rates[key])}


async def sweeping(system: Trilane, scale: float) -> Figures:
    """The fleet's latency from when a rule dooms a gigabyte until its room has been given back."""
    chunks = texts.chunks(max(int(_STREAM_BYTES * scale) // 1000, 1), 1000, "log")
    for number in range(20):
        await (await Hose(system, f"old/{number}", chunks, 1000).prepare()).pour()
    file = system.data / "trilane.db"
    left = _FLEETS_BYTES
    load = paced.Run(system, paced.Fleet(seconds=max(150 * scale, 10)))
    await load.connect()
    sending = asyncio.create_task(load.send(False, lambda: None))
    try:
        await asyncio.sleep(min(scale, 1))
        async with connect(system.url, token=system.token) as relay:
            await relay.retention.set(prefix="old/", age=0.001)
        start, began = len(load.latencies), time.perf_counter()
        while len(load.latencies) == start or file.stat().st_size > left:
            if (await asyncio.wait([sending], timeout=0.1))[0]:
                raise BenchError("the room had not been given back when the fleet was done")
        return percentiles(load.latencies[start:]) | {"seconds": time.perf_counter() - began}
    finally:
        sending.cancel()
