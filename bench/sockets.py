"""The generator's connections: as little work for each byte as still checks it.

They are written by hand because a client library would be the bottleneck, and the figures would
then be about it and not about the servers.
"""

import asyncio
import struct
from urllib.parse import urlsplit

from websockets.frames import Frame, Opcode


class BenchError(Exception):
    """A run cannot go on, or its result cannot be trusted."""


class Connection(asyncio.Protocol):
    """Subclasses give ``parse``, which returns how many bytes of its input it has used."""

    def __init__(self, failed: asyncio.Future) -> None:
        self._failed = failed
        self._rest = b""
        self._closed = False
        self.ready = asyncio.get_running_loop().create_future()

    async def open(self, url: str):
        self.url = parts = urlsplit(url)
        secure = parts.scheme == "wss"
        port = parts.port or (443 if secure else 80)
        loop = asyncio.get_running_loop()
        await loop.create_connection(lambda: self, parts.hostname, port, ssl=secure or None)
        await self.ready
        return self

    def connection_made(self, transport) -> None:
        self.transport = transport
        self.write = transport.write

    def data_received(self, data: bytes) -> None:
        if self._rest:
            data = self._rest + data
        try:
            self._rest = data[self.parse(data) :]
        except Exception as error:
            self._fail(error)

    def parse(self, data: bytes) -> int:
        raise NotImplementedError

    def connection_lost(self, error) -> None:
        self._fail(BenchError("the server closed a connection"))

    def _fail(self, error: Exception) -> None:
        if not self._closed and not self._failed.done():
            self._failed.set_exception(error)
        self.close()

    def close(self) -> None:
        self._closed = True
        self.transport.abort()


def binary(payload: bytes) -> bytes:
    return Frame(Opcode.BINARY, payload).serialize(mask=True)


class WebSocket(Connection):
    """Subclasses give ``opened`` and ``message``. Each fragment is passed on as a message."""

    headers = ""
    _upgraded = False

    def connection_made(self, transport) -> None:
        super().connection_made(transport)
        target = (self.url.path or "/") + (f"?{self.url.query}" if self.url.query else "")
        self.write(
            f"GET {target} HTTP/1.1\r\nHost: {self.url.netloc}\r\nUpgrade: websocket\r\n"
            "Connection: Upgrade\r\nSec-WebSocket-Key: dHJpbGFuZSBiZW5jaG1hcg==\r\n"
            f"Sec-WebSocket-Version: 13\r\n{self.headers}\r\n".encode()
        )

    def opened(self) -> None:
        raise NotImplementedError

    def message(self, data: bytes, start: int, end: int) -> None:
        raise NotImplementedError

    def parse(self, data: bytes) -> int:
        at, size = 0, len(data)
        if not self._upgraded:
            if (at := data.find(b"\r\n\r\n") + 4) == 3:
                return 0
            if not data.startswith(b"HTTP/1.1 101"):
                raise BenchError(f"the server answered {data.splitlines()[0].decode()!r}")
            self._upgraded = True
            self.opened()
        while at + 2 <= size:
            start, length = at + 2, data[at + 1]
            if length == 126:
                start, length = at + 4, int.from_bytes(data[at + 2 : at + 4])
            elif length == 127:
                start, length = at + 10, int.from_bytes(data[at + 2 : at + 10])
            end = start + length
            if end > size:
                break
            opcode = data[at] & 15
            if opcode <= 2:  # Data, or a continuation of it.
                self.message(data, start, end)
            elif opcode == Opcode.PING:
                self.write(Frame(Opcode.PONG, data[start:end]).serialize(mask=True))
            elif opcode == Opcode.CLOSE:
                (code,) = struct.unpack_from(">H", data, start)
                raise BenchError(f"the server closed with {code}: {data[start + 2 : end].decode()}")
            at = end
        return at
