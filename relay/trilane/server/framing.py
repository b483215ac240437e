"""WebSocket framing for the one case that is nearly all of the traffic: a whole binary message.

websockets takes several microseconds a frame, which is more than all our work on a token. It still
gets every other kind of frame, and every frame that is in any way wrong.
"""

import struct
from functools import lru_cache
from typing import Final

from websockets.frames import apply_mask  # type: ignore[attr-defined]  # compiled, where it can be

from trilane_protocol import frames
from trilane_protocol.limits import MAX_MESSAGE_BYTES

#: The first byte of a final binary frame with no extension bits.
_WHOLE_BINARY: Final = 0x82
_MASKED: Final = 0x80
#: In the second byte, these say that the length follows in two or in eight bytes.
_MEDIUM: Final = 126
_LONG: Final = 127
#: Nothing can be known of a frame with less than this.
_LEAST: Final = 2


def scan(data: bytes | bytearray, at: int, messages: list[bytes] | None) -> tuple[int, int]:
    """Add the whole binary messages from ``at`` on to ``messages``, unless that is None.

    Returns where the next frame starts, and where it ends. That is past the end of the data if more
    must come first. For a frame that is too large, it is the end of its length.
    """
    size = len(data)
    while at < size:
        if at + _LEAST > size:
            return at, at + _LEAST
        second = data[at + 1]
        length, start = second & 0x7F, at + _LEAST
        if length >= _MEDIUM:
            start += 2 if length == _MEDIUM else 8
            length = int.from_bytes(data[at + _LEAST : start])
            if start > size or length > MAX_MESSAGE_BYTES:
                return at, start
        if second < _MASKED:
            return at, start
        end = start + 4 + length
        if end > size or data[at] != _WHOLE_BINARY or messages is None:
            return at, end
        body = data[start + 4 : end] if length < 4096 else memoryview(data)[start + 4 : end]
        messages.append(apply_mask(body, data[start : start + 4]))
        at = end
    return at, at


@lru_cache(maxsize=4096)
def prefix(lane: int, family: int, length: int) -> bytes:
    """All that goes before a payload of this length: the WebSocket's header, and our own."""
    whole = frames.HEADER_BYTES + length
    if whole < _MEDIUM:
        outer = struct.pack(">BB", _WHOLE_BINARY, whole)
    elif whole < 1 << 16:
        outer = struct.pack(">BBH", _WHOLE_BINARY, _MEDIUM, whole)
    else:
        outer = struct.pack(">BBQ", _WHOLE_BINARY, _LONG, whole)
    return outer + frames.header(lane, family, length)
