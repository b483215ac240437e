"""GET and HEAD, but for events: catch-up, the whole of a stream, and long-poll."""

import asyncio
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Final

from trilane_protocol import content
from trilane_protocol.content import Form
from trilane_protocol.durable import Place, Read
from trilane_protocol.errors import Code, Refusal
from trilane_store import lineage
from trilane_store.model import Stream

from ..http import HTTPConnection
from ..session import Services
from . import offsets, replies
from .failures import Failure, check_there
from .pages import Pager
from .replies import Reply

PAGE_BYTES: Final = 1 << 20
#: While responses hold this much that readers have yet to take, further pages are small.
MAX_UNSENT_BYTES: Final = 32 << 20
_SMALL_PAGE_BYTES: Final = 32 << 10

_SHOWN: Final = ("text/plain", "application/json")
#: A browser may keep it, but must ask each time: it may have been erased, or its token revoked.
_REVALIDATE: Final = b"cache-control", b"private, no-cache"


def _overtaken() -> Refusal:
    return Failure(HTTPStatus.GONE, Code.NOT_FOUND, "those chunks were trimmed or deleted just now")


def _matches(tag: bytes, wanted: bytes) -> bool:
    return any(one.strip().removeprefix(b"W/") in (tag, b"*") for one in wanted.split(b","))


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Readers:
    def __init__(self, services: Services, long_poll_timeout: float) -> None:
        #: Whoever sends a body counts it here until the socket has taken it.
        self.unsent = 0
        self._services = services
        self._hub = services.hub
        self._expiry = services.coordinator.expiry
        self._timeout = long_poll_timeout

    async def find(self, name: str) -> Stream:
        stream = await self._hub.stream(name)
        if stream.expires_at is not None and self._expiry.is_over(stream, self._services.store.now):
            stream = Stream(name, forks=stream.forks)
        check_there(stream)
        return stream

    async def wait(self, stream: Stream, offset: int, connection: HTTPConnection) -> Stream:
        """Until there is something after the offset, or an ending, or the time is up."""
        loop = asyncio.get_running_loop()
        place = Place(offset, lineage.epoch_at(stream, offset))
        deadline = loop.time() + self._timeout
        while offset == stream.next_offset and not replies.is_closed(stream):
            if loop.time() >= deadline or connection.stopping or connection.transport.is_closing():
                break
            waiter = loop.create_future()
            connection.interrupt = lambda: _wake(waiter)  # noqa: B023
            # uvloop's timers go by whole milliseconds, and must not fire just before the deadline.
            timer = loop.call_at(deadline + 0.001, _wake, waiter)
            try:
                stream = await self._hub.changed(stream, waiter)
            finally:
                timer.cancel()
                connection.interrupt = None
            check_there(stream)
            offsets.resolve(stream, place)
        return stream

    def _size(self) -> int:
        return PAGE_BYTES if self.unsent < MAX_UNSENT_BYTES else _SMALL_PAGE_BYTES

    async def read(self, stream: Stream, offset: int, request: Read, known: bytes | None) -> Reply:
        """``known`` is the request's If-None-Match."""
        headers = replies.trimmed(stream)
        if request.live:
            cursor = offsets.cursor(self._services.store.now, request.cursor)
            headers.append((b"stream-cursor", cursor))
            if offset == stream.next_offset:
                headers += replies.UP_TO_DATE, replies.NO_STORE, *replies.at_head(stream)
                return Reply(204, headers)
        pager = Pager(self._hub, stream, offset)
        if (body := await pager.next(self._size())) is None:
            raise _overtaken()
        end = stream.next_offset if request.whole else pager.offset
        if end == stream.next_offset:
            headers += replies.UP_TO_DATE, *replies.at_head(stream)
        else:
            headers.append(replies.next_offset(stream, end))
        if request.place is None:
            headers.append(replies.NO_STORE)
        else:
            state = stream.status.encode() if end == stream.next_offset else b"more"
            parts = stream.epoch or 0, offset, end, stream.erasures, stream.attempts, state
            tag = b'"%d:%d:%d:%d:%d:%b"' % parts
            headers += _REVALIDATE, (b"etag", tag)
            if known and _matches(tag, known):
                return Reply(304, headers)
        headers += (b"content-type", stream.content_type.encode()), *replies.INERT
        if content.essence(stream.content_type) not in _SHOWN:
            headers.append((b"content-disposition", b"attachment"))
        opening = b"[" if pager.form is Form.JSON else b""
        if pager.offset < end:
            if stream.erasures:  # Headers go first, so they cannot say which.
                headers.append((b"trilane-erased", b"some"))
            return Reply(200, headers, opening + body, self._rest(stream, pager))
        if pager.erased:
            spans = [b"%d-%d" % (span[0], span[-1]) for span in pager.erased]
            headers.append((b"trilane-erased", b", ".join(spans) if len(spans) < 50 else b"some"))
        closing = _closing(stream, pager)
        return Reply(200, headers, b"".join([opening, body, closing]) if closing else body)

    async def _rest(self, stream: Stream, pager: Pager) -> AsyncIterator[bytes]:
        while pager.offset < stream.next_offset:
            body = await pager.next(self._size())
            now = await self._hub.stream(stream.name)
            if body is None or (now.epoch, now.erasures) != (stream.epoch, stream.erasures):
                raise _overtaken()
            await self._expiry.read(now)
            yield body
        yield _closing(stream, pager)


def _closing(stream: Stream, pager: Pager) -> bytes:
    if pager.form is Form.JSON:
        return b"]"
    return pager.last() if pager.offset == stream.next_offset and replies.is_closed(stream) else b""
