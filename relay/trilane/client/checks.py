"""Refusing bad arguments where they are given, by the same rules as the server."""

from trilane_protocol import frames, parser
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.limits import MAX_MESSAGE_BYTES

from .errors import refusal

_ID_BYTES = 64


def checked(op: str, **fields: object) -> Payload:
    """The fields that are not None, if they make a valid request."""
    given = {key: value for key, value in fields.items() if value is not None}
    if len(frame := frames.encode({"op": op, **given})) > MAX_MESSAGE_BYTES - _ID_BYTES:
        raise refusal(Code.TOO_LARGE, f"a request is at most {MAX_MESSAGE_BYTES} bytes")
    (outcome,) = parser.parse([frame])
    if isinstance(outcome, Refusal):
        raise refusal(outcome.code, outcome.message)
    return given
