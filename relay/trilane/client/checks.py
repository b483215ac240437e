"""Refusing bad arguments where they are given, by the same rules as the server."""

from trilane_protocol import frames, parser
from trilane_protocol.errors import Refusal
from trilane_protocol.fields import Payload

from .errors import refusal


def checked(op: str, **fields: object) -> Payload:
    """The fields that are not None, if they make a valid request."""
    given = {key: value for key, value in fields.items() if value is not None}
    (outcome,) = parser.parse([frames.encode({"op": op, **given})])
    if isinstance(outcome, Refusal):
        raise refusal(outcome.code, outcome.message)
    return given
