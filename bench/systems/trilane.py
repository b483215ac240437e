"""Trilane, with its default settings and a token."""

import asyncio
import os
import secrets
import sys
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from importlib import metadata

from trilane import mint_token
from trilane.client.address import Address
from trilane_protocol import frames, jsontext
from trilane_protocol.frames import HEADER_BYTES, Family, Lane
from trilane_protocol.limits import MAX_INTEGER, SUBPROTOCOL

from ..sockets import BenchError, WebSocket, binary
from .system import WRONG_BYTES, Arrived, Expected, System

COMMAND = (sys.executable, "-m", "trilane")


def request(op: str, **fields: object) -> bytes:
    return binary(frames.encode({"op": op, **fields}, Lane.BULK))


class Socket(WebSocket):
    def __init__(self, system: "Trilane", extended: bool = True) -> None:
        super().__init__(system.failed)
        token = system.socket_token()
        self.headers = f"Authorization: Bearer {token}\r\n" if token else ""
        if extended:
            self.headers += f"Sec-WebSocket-Protocol: {SUBPROTOCOL}\r\n"

    def opened(self) -> None:
        greeting = {"instance": secrets.token_hex(8), "capability": {}}
        self.write(binary(frames.encode(greeting, 0, Family.REGISTER)))

    def message(self, data: bytes, start: int, end: int) -> None:
        message = jsontext.loads(data[start + HEADER_BYTES : end])
        if message.get("op") == "error":
            raise BenchError(f"Trilane refused a request: {message['message']}")
        if "tokens" in message:
            self.ready.set_result(None)
        else:
            self.reply(message)

    def reply(self, message: dict) -> None:
        pass


class Producer(Socket):
    def __init__(self, system: "Trilane", streams: Sequence[str]) -> None:
        super().__init__(system)
        self.acked = lambda: None
        self._streams = streams
        #: By stream, the seq at the end of each write that is not yet acknowledged.
        self._ends = defaultdict(deque)

    def encode(self, stream: int, start: int, chunks: Sequence[str]) -> bytes:
        name = self._streams[stream]
        self._ends[name].append(start + len(chunks))
        return request("produce", stream=name, incarnation=1, seq=start, chunks=chunks)

    def reply(self, message: dict) -> None:
        ends = self._ends[message["stream"]]
        while ends and ends[0] <= message["seq"]:
            ends.popleft()
            self.acked()


class Viewer(Socket):
    def __init__(
        self, system, streams, expected: Sequence[Expected], arrived: Arrived, extended
    ) -> None:
        super().__init__(system, extended)
        self._expected, self._arrived, self._streams = expected, arrived, streams
        self._indexes = {b'{"stream":%b' % jsontext.dumps(s): n for n, s in enumerate(streams)}
        self._counts = [0] * len(streams)
        self._unanswered = len(streams)
        self._opening, self._closing = (b',"chunks":[', 2) if extended else (b',"chunk":', 1)

    def opened(self) -> None:
        for stream in self._streams:
            self.write(request("subscribe", stream=stream, credit=MAX_INTEGER, id=1))

    def reply(self, message: dict) -> None:
        if message.get("gap"):
            raise BenchError("a viewer met a gap")
        if "id" in message:
            self._unanswered -= 1
            if not self._unanswered:
                self.ready.set_result(None)

    def message(self, data: bytes, start: int, end: int) -> None:
        at = start + HEADER_BYTES
        if not data.startswith(b'{"stream"', at):
            return super().message(data, start, end)
        name_end = data.index(b',"offset":', at)
        index = self._indexes[data[at:name_end]]
        count = self._counts[index]
        opening = b',"offset":%d%b' % (count, self._opening)
        if not data.startswith(opening, name_end):
            raise BenchError(f"a viewer did not get offset {count} when it was due")
        body = memoryview(data)[name_end + len(opening) : end - self._closing]
        starts = self._expected[index].starts
        self._expected[index].check(starts[count], body)
        stop = starts[count] + len(body) + 1
        count = count + 1 if starts[count + 1] == stop else bisect_left(starts, stop, count)
        if starts[count] != stop:
            raise BenchError(WRONG_BYTES)
        self._counts[index] = count
        return self._arrived(index, count)


class Trilane(System):
    name = "Trilane"
    program = sys.executable
    install = "pip install ."
    ack = "written to SQLite and fsynced"
    extended = True
    #: With a key, each connection gets a token of its own, whose last prefix is this one.
    signing_key: str | None = None
    scope = ""

    def __init__(self, folder, url: str | None = None) -> None:
        """With a URL it stands for a server that is running already."""
        super().__init__(folder)
        self.token = None if url else secrets.token_hex(16)
        self.url = url or f"http://127.0.0.1:{self.port}"
        self.address = Address(self.url, self.token)

    @classmethod
    def version(cls) -> str:
        return metadata.version("trilane")

    def command(self) -> list[str]:
        return [*COMMAND, "serve", "--port", str(self.port), "--data", str(self.data)]

    def environment(self) -> dict[str, str]:
        # An installed copy has its bytecode, so this one may write it.
        dropped = ("TRILANE_", "PYTHONDONTWRITEBYTECODE")
        others = {key: value for key, value in os.environ.items() if not key.startswith(dropped)}
        return others | {"TRILANE_TOKEN": self.token, "TRILANE_URL": self.url}

    def socket_token(self) -> str | None:
        if self.signing_key is None:
            return self.address.token()
        subject = secrets.token_hex(8)
        prefixes = [f"team/{subject}/", "shared/", self.scope]
        return mint_token(
            self.signing_key, subject=subject, prefixes=prefixes, rights=["read", "produce"]
        )

    async def greet(self) -> None:
        await self.connect(Socket(self), self.address.uri)

    async def ask_each(self, op: str, fields: dict[str, dict]) -> list[dict]:
        """Make a request of each stream, and return the replies."""
        socket, replies = await self.connect(Socket(self), self.address.uri), asyncio.Queue()
        socket.reply = replies.put_nowait
        socket.write(b"".join([request(op, stream=name, **own) for name, own in fields.items()]))
        return [await replies.get() for _ in fields]

    def expect(self, chunks: Sequence[str]) -> Expected:
        return Expected([jsontext.dumps(chunk) + b"," for chunk in chunks])

    async def producer(self, streams: Sequence[str]) -> Producer:
        return await self.connect(Producer(self, streams), self.address.uri)

    async def viewer(
        self, streams: Sequence[str], expected: Sequence[Expected], arrived: Arrived
    ) -> Viewer:
        viewer = Viewer(self, streams, expected, arrived, self.extended)
        return await self.connect(viewer, self.address.uri)


class BaseProducer(Socket):
    """Sends a frame for each chunk, and is never acknowledged."""

    acked = None

    def __init__(self, system: "Trilane", streams: Sequence[str]) -> None:
        super().__init__(system, extended=False)
        self._streams = streams

    def encode(self, stream: int, start: int, chunks: Sequence[str]) -> bytes:
        name = self._streams[stream]
        return b"".join([request("produce", stream=name, incarnation=1, chunk=c) for c in chunks])


class TrilaneBase(Trilane):
    """The same server, with base clients at both ends."""

    extended = False

    async def producer(self, streams: Sequence[str]) -> BaseProducer:
        return await self.connect(BaseProducer(self, streams), self.address.uri)
