"""The journal: small appends of many streams in one row per commit, until they are sealed.

A row for each stream in each commit would dirty a page for each. So a stream's latest chunks,
its tail, are durable in the journal and readable from memory, and move to a segment in bulk.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Final

from trilane_protocol.batches import Batch

from ..checksum import Row, checksum
from ..errors import Damaged
from ..segments import STAMP
from .database import Statement

#: Before each batch's body: its stream id, offset, count and size. Larger ones go to segments.
ENTRY: Final = struct.Struct("<QQHH")

SELECT: Final = "SELECT * FROM journal ORDER BY position"


class Tail:
    """A stream's chunks that are in no segment yet. Small enough to be one batch."""

    __slots__ = ("body", "count", "name", "offset", "position", "since", "stamps")

    def __init__(self, name: str, offset: int, position: int, since: int) -> None:
        self.name = name
        self.offset = offset
        #: The journal row that holds its first chunk, and that row's time.
        self.position = position
        self.since = since
        self.count = 0
        #: Each body is followed by a comma.
        self.body = bytearray()
        self.stamps = bytearray()

    def add(self, batch: Batch, now: int) -> None:
        self.count += batch.count
        self.body += batch.body
        self.body += b","
        self.stamps += STAMP.pack(batch.offset, now)

    def batch(self) -> Batch:
        return Batch(self.offset, self.count, bytes(self.body[:-1]))


def _checksum(position: int, now: int, commit: int, entries: bytes) -> int:
    return checksum(b"%a %a %a" % (position, now, commit), entries)


def insert(position: int, now: int, commit: int, entries: bytes) -> Statement:
    row = position, now, commit, _checksum(position, now, commit, entries), entries
    return "INSERT INTO journal VALUES (?, ?, ?, ?, ?)", row


def extent(rows: Sequence[Row]) -> tuple[int, int]:
    """The position of the first row, and that of the row to come."""
    return (rows[0][0], rows[-1][0] + len(rows[-1][-1])) if rows else (0, 0)


def entries_of(row: Row) -> Iterator[tuple[int, Batch]]:
    """Each batch in a row, with its stream's id."""
    position, now, commit, digest, entries = row
    if type(entries) is not bytes or digest != _checksum(position, now, commit, entries):
        raise Damaged(f"the journal row at {position} fails its checksum")
    start = 0
    while start < len(entries):
        stream_id, offset, count, size = ENTRY.unpack_from(entries, start)
        start += ENTRY.size + size
        yield stream_id, Batch(offset, count, entries[start - size : start])
