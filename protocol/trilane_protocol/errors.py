"""Why a frame or a request is refused, and why a connection is closed."""

from enum import IntEnum, StrEnum


class Code(StrEnum):
    # The frame could not be decoded.
    EMPTY = "empty"
    SHORT_HEADER = "short-header"
    BAD_MAGIC = "bad-magic"
    UNSUPPORTED_VERSION = "unsupported-version"
    UNKNOWN_LANE = "unknown-lane"
    UNKNOWN_FAMILY = "unknown-family"
    TRUNCATED_PAYLOAD = "truncated-payload"
    TRAILING_BYTES = "trailing-bytes"
    INVALID_PAYLOAD_JSON = "invalid-payload-json"
    # The request was not carried out.
    INVALID = "invalid"
    TOO_LARGE = "too-large"
    UNSUPPORTED = "unsupported"
    FORBIDDEN = "forbidden"
    FENCED = "fenced"
    SEQUENCE_GAP = "sequence-gap"
    CONFLICT = "conflict"
    ENDED = "ended"
    NOT_FOUND = "not-found"
    LIMIT = "limit"
    UNAVAILABLE = "unavailable"


class Close(IntEnum):
    TEXT_MESSAGE = 1003
    UNREAD_REPLIES = 1008
    SERVER_FAULT = 1011
    SHUTDOWN = 1012
    FULL = 1013
    BAD_TOKEN = 4401


class Refusal(Exception):
    """A request that changed nothing. ``details`` are further fields of the error message."""

    def __init__(self, code: Code, message: str, **details: object) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details
