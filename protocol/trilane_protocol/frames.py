"""The envelope of every message: a 13-byte header, then JSON. It knows nothing of the payload."""

import struct
from enum import IntEnum
from typing import Any, Final

from . import jsontext
from .errors import Code, Refusal
from .limits import MAX_MESSAGE_DEPTH


class Lane(IntEnum):
    """Lower lanes go first."""

    CONTROL = 0
    INTERACTIVE = 1
    BULK = 2


class Family(IntEnum):
    REGISTER = 1
    HEARTBEAT = 2
    DEREGISTER = 3
    SERVE = 4
    RELAY = 7


#: The base protocol defines these. Those not in ``Family`` decode, but are not served.
_KNOWN_FAMILIES: Final = frozenset(range(1, 10))
_LANE_COUNT: Final = len(Lane)
_MAGIC: Final = 0x4E41
_VERSION: Final = 1
_HEADER: Final = struct.Struct(">HBBBII")
HEADER_BYTES: Final = _HEADER.size


def header(lane: int, family: int, length: int, seq: int = 0) -> bytes:
    return _HEADER.pack(_MAGIC, _VERSION, lane, family, seq, length)


def wrap(lane: int, family: int, payload: bytes, seq: int = 0) -> bytes:
    """Frame a payload that is JSON already."""
    return header(lane, family, len(payload), seq) + payload


def encode(payload: object, lane: int = Lane.CONTROL, family: int = Family.RELAY) -> bytes:
    return wrap(lane, family, jsontext.dumps(payload))


def unwrap(frame: bytes | bytearray) -> tuple[int, int, int, bytes | bytearray]:
    """Return the lane, family, seq and unparsed payload, or raise ``Refusal``."""
    present = len(frame) - HEADER_BYTES
    if present < 0:
        if not frame:
            raise Refusal(Code.EMPTY, "the message is empty")
        raise Refusal(Code.SHORT_HEADER, f"a frame's header takes {HEADER_BYTES} bytes")
    magic, version, lane, family, seq, length = _HEADER.unpack_from(frame)
    if magic != _MAGIC:
        raise Refusal(Code.BAD_MAGIC, "a frame starts with the bytes 4E 41")
    if version != _VERSION:
        raise Refusal(Code.UNSUPPORTED_VERSION, f"frame version {version} is not {_VERSION}")
    if lane >= _LANE_COUNT:
        raise Refusal(Code.UNKNOWN_LANE, f"there is no lane {lane}")
    if family not in _KNOWN_FAMILIES:
        raise Refusal(Code.UNKNOWN_FAMILY, f"there is no family {family}")
    if length != present:
        raise Refusal(
            Code.TRUNCATED_PAYLOAD if length > present else Code.TRAILING_BYTES,
            f"the header announces {length} bytes of payload, but {present} follow",
        )
    return lane, family, seq, frame[HEADER_BYTES:]


def decode(frame: bytes | bytearray) -> tuple[int, int, int, Any]:
    """The same, with the payload parsed."""
    lane, family, seq, payload = unwrap(frame)
    try:
        return lane, family, seq, jsontext.loads(payload)
    except jsontext.TooDeep:
        raise too_deep() from None
    except ValueError:
        raise Refusal(Code.INVALID_PAYLOAD_JSON, "the payload is not UTF-8 JSON") from None


def too_deep() -> Refusal:
    return Refusal(Code.TOO_LARGE, f"a payload is nested at most {MAX_MESSAGE_DEPTH} levels deep")
