"""The generator's HTTP/1.1 connections, for the Durable Streams protocol."""

import asyncio
import json
import re
from collections.abc import Callable
from typing import Self

from httptools import HttpResponseParser

from .sockets import BenchError, Connection
from .systems.system import System

_DATA = re.compile(rb"event: ?data\n(?:id:.*\n)?data: ?(.*)\n(?:id:.*\n)?\n")
_CONTROL = re.compile(rb"event: ?control\n(?:id:.*\n)?data:(.*)\n")
_CLOSED = re.compile(rb'"streamClosed": ?true')


class Client(Connection):
    """Has one request in flight. Close it when done: servers drop a connection that idles."""

    def __init__(self, system: System) -> None:
        super().__init__(system.failed)
        self.ready.set_result(None)
        self._future = asyncio.get_running_loop().create_future
        self._common = b"Host: 127.0.0.1:%d\r\n" % system.port
        if system.token:
            self._common += b"Authorization: Bearer %b\r\n" % system.token.encode()
        #: Of the latest answer. The body is in the pieces that it came in.
        self.headers: list[tuple[bytes, bytes]] = []
        self.body: list[bytes] = []
        self.on_body = self.body.append
        self._parser = HttpResponseParser(self)

    @classmethod
    async def to(cls, system: System) -> Self:
        return await system.connect(cls(system), system.url)

    def ask(
        self, method: bytes, target: bytes, headers: bytes = b"", body: bytes = b""
    ) -> asyncio.Future:
        """The future is done when the whole answer is here. A refusal fails the run."""
        self.headers.clear()
        self.body.clear()
        self._answered = self._future()
        self.write(
            b"%b /v1/stream/%b HTTP/1.1\r\n%b%bContent-Length: %d\r\n\r\n%b"
            % (method, target, self._common, headers, len(body), body)
        )
        return self._answered

    def header(self, name: bytes) -> bytes | None:
        return next((value for key, value in self.headers if key.lower() == name), None)

    def parse(self, data: bytes) -> int:
        self._parser.feed_data(data)
        return len(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 300:
            self._fail(BenchError(f"the server answered {status}: {b''.join(self.body)[:200]!r}"))
        elif not self._answered.done():
            self._answered.set_result(None)


class EventReader(Client):
    """Follows a stream over SSE. Its text must have no line breaks and no spaces."""

    async def follow(
        self, stream: bytes, attached: Callable[[], None], received: Callable[[bytes], None]
    ) -> None:
        """From the start until the stream is closed. ``attached`` is called at the first event."""
        self._attached, self._received = attached, received
        control = {"streamNextOffset": "-1"}
        while not control.get("streamClosed"):  # A server may end an answer at any control event.
            self._latest = b""
            offset = control["streamNextOffset"].encode()
            await self.ask(b"GET", b"%b?offset=%b&live=sse" % (stream, offset))
            if not (controls := _CONTROL.findall(self._latest)):
                raise BenchError("an SSE answer did not end with a control event")
            control = json.loads(controls[-1])

    def parse(self, data: bytes) -> int:
        self._parser.feed_data(data)
        text = b"".join(self.body)
        self.body.clear()
        whole = end + 2 if (end := text.rfind(b"\n\n")) >= 0 else 0
        if whole < len(text):
            self.body.append(text[whole:])
        if whole:
            self._latest = text
            if self._attached:
                self._attached()
                self._attached = None
            self._received(b"".join(_DATA.findall(text, 0, whole)))
            if _CLOSED.search(text, max(whole - 500, 0), whole):  # Before the server can hang up.
                self.on_message_complete()
                self.close()
        return len(data)
