"""Trimming or deleting a stream only notes its segments as garbage, to be removed in steps."""

from typing import Final

from msgspec import msgpack

from . import lineage
from .model import Change, Record

#: Records by stream id, each with the spans in which its segments are garbage.
NOTES: Final = "garbage"


def left_by(change: Change) -> Record | None:
    before, stream = change.before, change.stream
    trimmed = stream.first_offset > before.first_offset
    shrinks = trimmed or stream.epoch is None or stream.pinned != before.pinned
    if shrinks and (spans := lineage.unwanted(stream)):
        return Record(NOTES, str(stream.id), 1, msgpack.encode(spans))
    return None


def noted(note: Record) -> list[tuple[int, int, int]]:
    """Each span after its stream's id. A segment that is only partly in one stays."""
    return [(int(note.id), start, stop) for start, stop in msgpack.decode(note.value)]
