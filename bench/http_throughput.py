"""Workloads of the Durable Streams protocol. Each goes as fast as it can for a fixed time."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from .http import Client, EventReader
from .http_streams import TEXT, Content, Writer, read_whole
from .meter import Figures, Meter
from .sockets import BenchError
from .systems.system import WRONG_BYTES, Expected, System

_SECONDS = 3.0
#: Not timed, so that Node has compiled its hot paths.
_WARM_UP_SECONDS = 0.5

Step = Callable[[], Awaitable[None]]


async def _repeat(steps: Sequence[Step], seconds: float) -> int:
    """Do each step over and over, at least once, and return how many were done in all."""
    deadline = time.perf_counter() + seconds

    async def repeat(step: Step) -> int:
        count = 0
        while not count or time.perf_counter() < deadline:
            await step()
            count += 1
        return count

    return sum(await asyncio.gather(*map(repeat, steps)))


async def _measure(system: System, scale: float, steps: Sequence[Step], each: int) -> Figures:
    await _repeat(steps, _WARM_UP_SECONDS * scale)
    with Meter(system) as meter:
        count = await _repeat(steps, _SECONDS * scale)
    return {"rate": count * each / meter.seconds, **meter.loads()}


async def _writers(system: System, content: Content, count: int, **options) -> list[Writer]:
    writers = [Writer(await Client.to(system), content, n, **options) for n in range(count)]
    for writer in writers:
        await writer.create()
    return writers


async def append(
    system: System,
    scale: float,
    content: Content,
    connections: int,
    batch: int = 1,
    producer: bool = False,
) -> Figures:
    writers = await _writers(system, content, connections, batch=batch, producer=producer)
    figures = await _measure(system, scale, [writer.append for writer in writers], batch)
    system.disconnect()
    client = await Client.to(system)
    for writer in writers:
        await read_whole(client, writer.stream, content, writer.expected())
    return figures


async def _stored(
    system: System, content: Content, streams: int, count: int, readers: int = 1
) -> list[Step]:
    """Fill streams an append at a time and restart. Each step returned reads one of them whole."""

    async def fill(writer: Writer) -> None:
        for _ in range(count):
            await writer.append()
        writer.client.close()

    writers = await _writers(system, content, streams)
    await asyncio.gather(*map(fill, writers))
    await system.restart()
    return [
        partial(read_whole, await Client.to(system), w.stream, content, w.expected())
        for w in writers * readers
    ]


async def catch_up(system: System, scale: float, content: Content, count: int) -> Figures:
    count = max(int(count * scale), 4)
    reads = await _stored(system, content, 1, count, readers=4)
    return await _measure(system, scale, reads, count)


async def catch_up_small(system: System, scale: float) -> Figures:
    streams = max(int(64 * min(scale, 1)), 2)
    return await _measure(system, scale, await _stored(system, TEXT, streams, 20), 1)


class _Transcript:
    """What the readers of a stream get. The server picks the order, so the first reader sets it."""

    def __init__(self, readers: int) -> None:
        self._data = bytearray()
        self._positions = [0] * readers

    def receive(self, reader: int, data: bytes) -> None:
        position = self._positions[reader]
        self._positions[reader] += len(data)
        if self._positions[reader] > len(self._data):
            self._data += data[len(self._data) - position :]
        if not self._data.startswith(data, position):
            raise BenchError(WRONG_BYTES)

    def check(self, writers: Sequence[Writer]) -> Expected:
        """That every reader got every message once, with each writer's in their order."""
        data, size = bytes(self._data), TEXT.size
        messages = [data[at : at + size] for at in range(0, len(data), size)]
        by_writer = sorted(messages, key=lambda message: message[:4])
        sent = [message for writer in writers for message in writer.messages()]
        if by_writer != sent or set(self._positions) != {len(data)}:
            raise BenchError(WRONG_BYTES)
        return Expected(messages)


async def fan_out(system: System, scale: float, readers: int, connections: int) -> Figures:
    stream, transcript, attached = b"shared", _Transcript(readers), asyncio.Semaphore(0)
    writers = await _writers(system, TEXT, connections, stream=stream)
    clients = [await EventReader.to(system) for _ in range(readers)]

    async def write() -> Figures:
        for _ in clients:
            await attached.acquire()
        with Meter(system) as meter:
            count = await _repeat([writer.append for writer in writers], _SECONDS * scale)
            await writers[0].close_stream()
            for writer in writers:
                writer.client.close()
            await following
        return {"rate": count * readers / meter.seconds, **meter.loads()}

    following = asyncio.gather(
        *(
            client.follow(stream, attached.release, partial(transcript.receive, number))
            for number, client in enumerate(clients)
        )
    )
    figures, _ = await asyncio.gather(write(), following)
    await read_whole(await Client.to(system), stream, TEXT, transcript.check(writers))
    return figures
