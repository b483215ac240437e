"""Refusals as HTTP has them."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Final

from trilane_protocol.errors import Code, Refusal
from trilane_store.model import Stream

Header = tuple[bytes, bytes]

_STATUSES: Final = {
    Code.INVALID: HTTPStatus.BAD_REQUEST,
    Code.TOO_LARGE: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    Code.UNSUPPORTED: HTTPStatus.NOT_IMPLEMENTED,
    Code.FORBIDDEN: HTTPStatus.FORBIDDEN,
    Code.FENCED: HTTPStatus.FORBIDDEN,
    Code.NOT_FOUND: HTTPStatus.NOT_FOUND,
    Code.LIMIT: HTTPStatus.SERVICE_UNAVAILABLE,
    Code.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
}


class Failure(Refusal):
    """A refusal with a status or headers that its code does not tell."""

    def __init__(self, status: HTTPStatus, code: Code, message: str, *headers: Header) -> None:
        super().__init__(code, message)
        self.status = status
        self.headers = headers


def status_of(refusal: Refusal) -> tuple[HTTPStatus, Sequence[Header]]:
    if isinstance(refusal, Failure):
        return refusal.status, refusal.headers
    if refusal.details.get("retry") is False:
        return HTTPStatus.INTERNAL_SERVER_ERROR, ()
    status = _STATUSES.get(refusal.code, HTTPStatus.CONFLICT)
    return status, [(b"retry-after", b"1")] if status is HTTPStatus.SERVICE_UNAVAILABLE else ()


def check_there(stream: Stream) -> None:
    if stream.epoch is None:
        if stream.forks:
            raise Failure(HTTPStatus.GONE, Code.NOT_FOUND, "it was deleted; its forks live on")
        raise Refusal(Code.NOT_FOUND, "there is no such stream; PUT creates one")
