"""A Durable Streams stream as the generator sees it: what it sends, and the check of a read."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from .http import Client
from .sockets import BenchError
from .systems.system import WRONG_BYTES, Expected


@dataclass(frozen=True)
class Content:
    type: bytes
    size: int
    #: Given a writer's number and the message's. No two are alike.
    message: Callable[[int, int], bytes]


@cache
def _noise() -> bytes:
    return random.Random(3).randbytes(16 << 20)


def _random_bytes(writer: int, number: int) -> bytes:
    start = (writer * 1_000_003 + number * 65_537) % (15 << 20)
    return _noise()[start : start + 64_000]


_TEXT = b"%04d" + b"." * 86 + b"%010d"
_JSON = b'{"writer":"%04d","text":"' + b"." * 63 + b'%010d"}'

TEXT = Content(b"text/plain", 100, lambda *numbers: _TEXT % numbers)
JSON = Content(b"application/json", 100, lambda *numbers: _JSON % numbers)
BINARY = Content(b"application/octet-stream", 64_000, _random_bytes)


class Writer:
    """Appends numbered messages, to a stream of its own unless it is given one."""

    def __init__(
        self,
        client: Client,
        content: Content,
        number: int,
        batch: int = 1,
        producer: bool = False,
        stream: bytes | None = None,
    ) -> None:
        self.client, self.content = client, content
        self.stream = stream or b"stream%d" % number
        self.sent = 0
        self._number, self._batch, self._producer = number, batch, producer
        self._type = b"Content-Type: %b\r\n" % content.type

    async def create(self) -> None:
        await self.client.ask(b"PUT", self.stream, self._type)

    async def append(self) -> None:
        headers, start = self._type, self.sent
        self.sent += self._batch
        if self._producer:
            seq = start // self._batch
            headers += b"Producer-Id: bench\r\nProducer-Epoch: 0\r\nProducer-Seq: %d\r\n" % seq
        if self._batch == 1:
            body = self.content.message(self._number, start)
        else:
            body = b"[%b]" % b",".join(self.messages(start))
        await self.client.ask(b"POST", self.stream, headers, body)

    async def close_stream(self) -> None:
        await self.client.ask(b"POST", self.stream, b"Stream-Closed: true\r\n")

    def messages(self, start: int = 0) -> list[bytes]:
        message, writer = self.content.message, self._number
        return [message(writer, number) for number in range(start, self.sent)]

    def expected(self) -> Expected:
        messages = self.messages()
        return Expected([m + b"," for m in messages] if self.content is JSON else messages)


def _elements(array: list[bytes]) -> list[bytes | memoryview]:
    """The pieces of a JSON array without its brackets, and with a comma after each element."""
    if not (array and array[0].startswith(b"[") and array[-1].endswith(b"]")):
        raise BenchError(WRONG_BYTES)
    pieces = [memoryview(array[0])[1:], *array[1:]]
    pieces[-1] = memoryview(pieces[-1])[:-1]
    return [*pieces, b","] if any(pieces) else []


async def read_whole(client: Client, stream: bytes, content: Content, expected: Expected) -> None:
    """Read page by page until up to date, and fail unless that gives exactly what is expected."""
    offset, position = b"-1", 0
    while True:
        await client.ask(b"GET", b"%b?offset=%b" % (stream, offset))
        for piece in _elements(client.body) if content is JSON else client.body:
            expected.check(position, piece)
            position += len(piece)
        if client.header(b"stream-up-to-date"):
            break
        offset = client.header(b"stream-next-offset")
    if position != len(expected.data):
        raise BenchError(WRONG_BYTES)
