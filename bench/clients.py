"""Each system's Python client: one call for each token, and a loop over the tokens that come back.

Both ends run in the generator, so here its CPU is what is measured.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

import nats
import redis.asyncio

import trilane

from . import texts
from .meter import Figures, Meter
from .sockets import BenchError
from .systems.nats import Nats
from .systems.redis import Redis
from .systems.system import System
from .systems.trilane import Trilane

#: How many tokens the peers' clients send between waits for the server.
_PIPELINE = 1000


async def _trilane(system: Trilane, tokens: Sequence[str], received: list[str]) -> None:
    async def write() -> None:
        async with (
            trilane.connect(system.url, token=system.token) as relay,
            relay.produce("tokens") as out,
        ):
            for token in tokens:
                await out.write(token)

    async def read() -> None:
        async with trilane.connect(system.url, token=system.token) as relay:
            async for chunk in relay.subscribe("tokens"):
                received.append(chunk.text)

    await asyncio.gather(read(), write())


async def _trilane_blocking(system: Trilane, tokens: Sequence[str], received: list[str]) -> None:
    def write(relay: trilane.blocking.Relay) -> None:
        with relay.produce("tokens") as out:
            for token in tokens:
                out.write(token)

    def read(relay: trilane.blocking.Relay) -> None:
        for chunk in relay.subscribe("tokens"):
            received.append(chunk.text)

    connect = partial(trilane.blocking.connect, system.url, token=system.token)
    # If this is cancelled, closing the relays is what ends the threads.
    with connect() as reader, connect() as writer:
        await asyncio.gather(asyncio.to_thread(read, reader), asyncio.to_thread(write, writer))


async def _redis(system: Redis, tokens: Sequence[str], received: list[str]) -> None:
    def connect() -> redis.asyncio.Redis:
        return redis.asyncio.Redis(host="127.0.0.1", port=system.port, protocol=2)

    async def write() -> None:
        async with connect() as client:
            pipeline = client.pipeline(transaction=False)
            for number, token in enumerate(tokens, 1):
                pipeline.xadd("tokens", {"d": token})
                if not number % _PIPELINE:
                    await pipeline.execute()
            await pipeline.execute()

    async def read() -> None:
        async with connect() as client:
            last = b"0"
            while len(received) < len(tokens):
                ((_, entries),) = await client.xread({"tokens": last}, count=10_000, block=0)
                for _, fields in entries:
                    received.append(fields[b"d"].decode())
                last = entries[-1][0]

    await asyncio.gather(read(), write())


async def _nats(system: Nats, tokens: Sequence[str], received: list[str]) -> None:
    """Over plain TCP, which is quicker for this client than WebSocket."""
    done = asyncio.Event()

    async def take(message) -> None:
        received.append(message.data.decode())
        if len(received) == len(tokens):
            done.set()

    url = f"nats://127.0.0.1:{system.tcp_port}"
    async with await nats.connect(url) as reader, await nats.connect(url) as writer:
        await reader.jetstream().subscribe("tokens", cb=take, ordered_consumer=True)
        jetstream = writer.jetstream()
        for number, token in enumerate(tokens, 1):
            acked = number == len(tokens) or not number % _PIPELINE
            await (jetstream if acked else writer).publish("tokens", token.encode())
        await done.wait()


async def round_trip(system: System, scale: float, blocking: bool = False) -> Figures:
    loop = (
        _trilane_blocking
        if blocking
        else {Trilane: _trilane, Redis: _redis, Nats: _nats}[type(system)]
    )
    tokens, received = texts.chunks(int(500_000 * scale), 8, "source"), []
    await system.create(["tokens"])
    with Meter(system) as meter:
        await loop(system, tokens, received)
    if tuple(received) != tokens:
        raise BenchError("the client read other tokens than were written")
    return {"rate": len(tokens) / meter.seconds, **meter.loads()}
