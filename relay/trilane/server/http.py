"""A socket while it speaks HTTP: uvicorn's own, with the deadlines that it lacks."""

import asyncio
from http import HTTPStatus
from typing import Any, Final

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from .roster import Cause, Roster

#: A peer has this long to send the head of a request. It needs no token to get this far.
REQUEST_SECONDS: Final = 10.0
#: And this long to take some more of a response, or to take the rest when the server is stopping.
STALL_SECONDS: Final = 30.0
_STOP_SECONDS: Final = 3.0


class HTTPConnection(H11Protocol):
    _deadline: asyncio.TimerHandle | None = None
    _stall: asyncio.TimerHandle | None = None
    _stopping = False

    def __init__(self, roster: Roster, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._roster = roster

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"transport": transport}  # A route finds it in `request.state`.
        # So that closing, which waits for all to be written, counts as a stall too.
        transport.set_write_buffer_limits(high=0, low=0)
        self._expect_request()
        self._roster.arrive(transport, self._evict)

    def on_response_complete(self) -> None:
        self._expect_request()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        """uvicorn's raises if the fault is in the body of a request that a route already has."""
        if self.cycle:
            self.cycle.disconnected = True
        self._tell(HTTPStatus.BAD_REQUEST, "This is not valid HTTP, or its head is too large")
        self._dismiss(Cause.PROTOCOL)

    def _should_upgrade(self) -> bool:
        """websockets would hang up on any other request without an answer."""
        plain = (self.scope["method"], self.scope["http_version"]) == ("GET", "1.1")
        headers = dict(self.headers)
        empty = headers.get(b"content-length", b"0") == b"0" and b"transfer-encoding" not in headers
        return plain and empty and self._get_upgrade() == b"websocket"

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        self._stop_timers()
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timers()
        self._roster.leave(self.transport)
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        if not self._stopping:
            self._stall = self.loop.call_later(STALL_SECONDS, self._dismiss, Cause.UNREAD)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall and not self._stopping:
            self._stall.cancel()

    def shutdown(self) -> None:
        super().shutdown()
        self._stop_timers()
        self._stopping = True
        self._stall = self.loop.call_later(_STOP_SECONDS, self.transport.abort)

    def _expect_request(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(REQUEST_SECONDS, self._too_late)

    def _stop_timers(self) -> None:
        for timer in (self._deadline, self._stall):
            if timer:
                timer.cancel()

    def _too_late(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._tell(HTTPStatus.REQUEST_TIMEOUT, f"Send a request within {REQUEST_SECONDS:g} s")
            self._dismiss(Cause.SLOW_REQUEST)

    def _evict(self) -> None:
        self._tell(HTTPStatus.SERVICE_UNAVAILABLE, "Too many connections; try again later")
        self._dismiss(Cause.FULL)

    def _tell(self, status: HTTPStatus, text: str) -> None:
        """Unless another answer has begun."""
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE) and not self.transport.is_closing():
            head = f"HTTP/1.1 {status} {status.phrase}\r\nConnection: close\r\n"
            self.transport.write(f"{head}Content-Length: {len(text) + 1}\r\n\r\n{text}\n".encode())

    def _dismiss(self, cause: Cause) -> None:
        self._roster.dismissed(self.client[0] if self.client else "unknown", cause)
        self.transport.abort()
