"""Taking in the body of a request, within bounds for it and for all that are under way."""

import asyncio
import contextlib
from collections.abc import Callable
from http import HTTPStatus
from typing import Final

from starlette.types import Receive

from trilane_protocol.batches import Batch, pack
from trilane_protocol.content import Form, to_chunks
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.limits import MAX_MESSAGE_BYTES
from trilane_store.committer import Committer

from ..session import MAX_SERVER_PENDING_BYTES
from .failures import Failure
from .parsing import Headers

#: A body up to this size is never refused for what others are sending.
_SMALL_BYTES: Final = 16 << 10
_DISCARD_SECONDS: Final = 5.0


def _too_large() -> Refusal:
    return Refusal(Code.TOO_LARGE, f"a body is at most {MAX_MESSAGE_BYTES} bytes; send it in parts")


async def discard(receive: Receive) -> None:
    """Closing on a body that is not read resets the connection, and the refusal would be lost."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_DISCARD_SECONDS):
            while (await receive()).get("more_body"):
                pass


def batches_of(form: Form, body: bytes) -> list[Batch] | Refusal:
    """What is wrong with a body is told only if nothing is wrong with its stream."""
    try:
        return pack(0, to_chunks(form, body))
    except Refusal as refusal:
        return refusal.with_traceback(None)


class Bodies:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._arriving = 0

    async def take(self, headers: Headers, receive: Receive, check: Callable[[], None]) -> bytes:
        """``check`` raises once the sender may no longer send."""
        if int(headers.get(b"content-length", b"").lstrip(b"0") or 0) > MAX_MESSAGE_BYTES:
            raise _too_large()
        coded = headers.get(b"content-encoding", b"identity").lower() != b"identity"
        if coded or headers.get(b"transfer-encoding", b"chunked").lower() != b"chunked":
            message = "send the body uncompressed"
            raise Failure(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, Code.UNSUPPORTED, message)
        parts: list[bytes] = []
        size = 0
        try:
            while (event := await receive())["type"] == "http.request":
                parts.append(part := event["body"])
                size += len(part)
                self._arriving += len(part)
                check()
                if size > _SMALL_BYTES:
                    self._check_room(size)
                if not event["more_body"]:
                    return b"".join(parts)
        finally:
            self._arriving -= size
        raise Refusal(Code.INVALID, "the body was cut short")

    def _check_room(self, size: int) -> None:
        if size > MAX_MESSAGE_BYTES:
            raise _too_large()
        # Sockets that are paused keep the committer at its bound, and must not keep these out.
        if self._arriving + self._committer.pending_bytes > 2 * MAX_SERVER_PENDING_BYTES:
            raise Refusal(Code.LIMIT, "too much is waiting for the disk; try again")
