"""Offset tokens. Each is an offset and the epoch of the history that leads up to it.

The offset comes first, so that a fork's tokens sort rightly where its own epoch takes over.
"""

import random
import re
from http import HTTPStatus
from typing import Final

from trilane_protocol.durable import Place
from trilane_protocol.errors import Code, Refusal
from trilane_store import lineage
from trilane_store.model import Stream

from .failures import Failure

#: The first chunk that is kept, wherever that is.
START: Final = Place(0, 0)

_TOKEN: Final = re.compile(r"([0-9]{16})_([0-9]{16})")
#: The protocol counts cursors in intervals of 20 s from 9 October 2024.
_CURSOR_FROM_MS: Final = 1_728_432_000_000
_CURSOR_MS: Final = 20_000


def token(stream: Stream, offset: int) -> bytes:
    return b"%016d_%016d" % (offset, lineage.epoch_at(stream, offset))


def parse(text: str, field: str) -> Place | None:
    """None stands for the head."""
    if text in ("-1", "now"):
        return START if text == "-1" else None
    if found := _TOKEN.fullmatch(text):
        return Place(int(found[1]), int(found[2]))
    raise Refusal(Code.INVALID, f"{field} must be -1, now, or a Stream-Next-Offset as it was given")


def resolve(stream: Stream, place: Place | None) -> int:
    """Raises ``Refusal`` rather than let a reader skip anything unknowingly."""
    if place is None:
        return stream.next_offset
    if place == START:
        return stream.first_offset
    offset, epoch = place
    if epoch not in (0, stream.epoch) and epoch != lineage.epoch_at(stream, offset):
        message = "that offset is from a history that was deleted or replaced; read from -1"
        raise Failure(HTTPStatus.GONE, Code.CONFLICT, message)
    if offset > stream.next_offset:
        raise Refusal(Code.INVALID, f"that offset is past the stream's head, {stream.next_offset}")
    if offset < stream.first_offset:
        message = f"the stream is kept only from offset {stream.first_offset} on; read from -1"
        raise Failure(HTTPStatus.GONE, Code.NOT_FOUND, message)
    return offset


def cursor(now: int, last: int) -> bytes:
    """Always past the reader's last, so that no cache can answer a poll with the one before."""
    interval = (now - _CURSOR_FROM_MS) // _CURSOR_MS
    return b"%d" % (interval if interval > last else last + random.randint(1, 180))
