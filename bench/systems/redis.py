"""Redis Streams, with an entry for each chunk.

At its fastest: raw pipelined commands over plain TCP, no snapshots, no rewriting of the log, and
each read asked for before the last one has fully arrived.
"""

import re
import subprocess
from collections import deque
from collections.abc import Sequence

from ..sockets import BenchError, Connection
from .system import Arrived, Expected, System

_READ_BYTES = 1 << 20
_STREAM = re.compile(rb"(?:\*(\d+)\r\n)?\*2\r\n\$\d+\r\n([^\r]+)\r\n\*(\d+)\r\n")


def _bulk(word: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(word), word)


def array(*words: bytes) -> bytes:
    return b"*%d\r\n%b" % (len(words), b"".join(map(_bulk, words)))


def _id(count: int) -> bytes:
    return _bulk(b"0-%d" % count)


class _Greeter(Connection):
    def connection_made(self, transport) -> None:
        super().connection_made(transport)
        self.write(array(b"PING"))

    def parse(self, data: bytes) -> int:
        if data.startswith(b"+PONG"):
            self.ready.set_result(None)
        else:  # It is still loading its log.
            self.ready.get_loop().call_later(0.01, self.write, array(b"PING"))
        return len(data)


class Producer(Connection):
    def __init__(self, system: System, streams: Sequence[str]) -> None:
        super().__init__(system.failed)
        self.ready.set_result(None)
        self.acked = lambda: None
        self._heads = [b"*5\r\n" + _bulk(b"XADD") + _bulk(name.encode()) for name in streams]
        self._writes = deque()
        self._replies = 0

    def encode(self, stream: int, start: int, chunks: Sequence[str]) -> bytes:
        self._writes.append(len(chunks))
        head, field = self._heads[stream], _bulk(b"d")
        numbered = enumerate(chunks, start + 1)
        return b"".join([head + _id(n) + field + _bulk(chunk.encode()) for n, chunk in numbered])

    def parse(self, data: bytes) -> int:
        end = data.rfind(b"\n") + 1
        if data.startswith(b"-", 0, end) or b"\n-" in data:
            raise BenchError(f"Redis refused a write: {data[:200]!r}")
        self._replies += data.count(b"$", 0, end)
        while self._writes and self._replies >= self._writes[0]:
            self._replies -= self._writes.popleft()
            self.acked()
        return end


class Viewer(Connection):
    def __init__(
        self, system: System, streams, expected: Sequence[Expected], arrived: Arrived
    ) -> None:
        super().__init__(system.failed)
        self._expected, self._arrived = expected, arrived
        self._indexes = {name.encode(): index for index, name in enumerate(streams)}
        self._counts = [0] * len(streams)
        self._ids = [_id(0)] * len(streams)
        most = max(_READ_BYTES * len(expected[0].starts) // (len(expected[0].data) + 1), 4)
        words = [b"XREAD", b"COUNT", b"%d" % most, b"BLOCK", b"0", b"STREAMS", *self._indexes]
        self._command = b"*%d\r\n%b" % (len(words) + len(streams), b"".join(map(_bulk, words)))
        #: Of the reply that is arriving: the streams to come, and the bytes due for this one.
        self._streams_left = self._index = self._position = self._stop = 0

    def connection_made(self, transport) -> None:
        super().connection_made(transport)
        self._ask()
        self.ready.set_result(None)

    def _ask(self) -> None:
        self.write(self._command + b"".join(self._ids))

    def parse(self, data: bytes) -> int:
        at = 0
        while at < len(data):
            if self._position == self._stop:
                if not (header := _STREAM.match(data, at)):
                    if data.startswith(b"-", at):
                        raise BenchError(f"Redis refused a read: {data[at:][:200]!r}")
                    break
                at = header.end()
                self._begin(*header.groups())
            part = memoryview(data)[at : at + self._stop - self._position]
            self._expected[self._index].check(self._position, part)
            self._position += len(part)
            at += len(part)
            if self._position == self._stop:
                self._arrived(self._index, self._counts[self._index])
        return at

    def _begin(self, streams: bytes | None, name: bytes, entries: bytes) -> None:
        self._index = index = self._indexes[name]
        self._position = self._expected[index].starts[self._counts[index]]
        self._counts[index] += int(entries)
        self._stop = self._expected[index].starts[self._counts[index]]
        self._ids[index] = _id(self._counts[index])
        self._streams_left = (int(streams) if streams else self._streams_left) - 1
        if not self._streams_left:
            self._ask()


class Redis(System):
    name = "Redis"
    program = "redis-server"
    install = "apt-get install redis-server"
    ack = "appended to its log and fsynced (`appendfsync always`)"

    @classmethod
    def version(cls) -> str:
        return re.search(r"v=(\S+)", subprocess.check_output([cls.path(), "-v"], text=True))[1]

    def command(self) -> list[str]:
        settings = {
            "bind": "127.0.0.1",
            "port": self.port,
            "dir": self.data,
            "appendonly": "yes",
            "appendfsync": "always",
            "save": "",
            "auto-aof-rewrite-percentage": 0,
        }
        return [self.path(), *(w for k, v in settings.items() for w in (f"--{k}", str(v)))]

    async def _open(self, connection: Connection):
        return await self.connect(connection, f"redis://127.0.0.1:{self.port}")

    async def greet(self) -> None:
        await self._open(_Greeter(self.failed))

    def expect(self, chunks: Sequence[str]) -> Expected:
        numbered = enumerate(chunks, 1)
        return Expected([b"*2\r\n" + _id(n) + array(b"d", c.encode()) for n, c in numbered])

    async def producer(self, streams: Sequence[str]) -> Producer:
        return await self._open(Producer(self, streams))

    async def viewer(
        self, streams: Sequence[str], expected: Sequence[Expected], arrived: Arrived
    ) -> Viewer:
        return await self._open(Viewer(self, streams, expected, arrived))
