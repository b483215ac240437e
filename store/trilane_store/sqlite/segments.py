"""Segments: a stream's chunks at rest, a batch to a row, with a checksum and commit times."""

import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Final

from trilane_protocol.batches import Batch, merge

from ..errors import Damaged
from ..model import Stamp
from .checksum import Row, checksum

#: A stamp says that the chunks from an offset on were committed at a time.
STAMP: Final = struct.Struct("<QQ")
_IDENTITY: Final = struct.Struct("<QQQ")

INSERT: Final = "INSERT INTO segments VALUES {}"

COLUMNS: Final = "stream, end_offset, count, checksum, stamps, body"

#: The segments from the one that holds an offset, until a number of bytes is reached. The inner
#: queries touch only the index. Sorting here would copy every body, so the caller sorts.
SELECT: Final = f"""
    SELECT {COLUMNS} FROM segments WHERE rowid IN (
        SELECT id FROM (
            SELECT id, sum(size) OVER (ORDER BY end_offset) - size AS before FROM (
                SELECT rowid AS id, end_offset, size FROM segments
                WHERE stream = ? AND end_offset > ? ORDER BY end_offset LIMIT 64
            )
        ) WHERE before < ?
    )
"""


_BETWEEN: Final = "FROM segments WHERE stream = ? AND end_offset > ? AND end_offset <= ?"
SIZE: Final = f"SELECT total(size) {_BETWEEN}"
#: The end of the latest of those that has at least so many bytes after it.
KEEPING: Final = f"""
    SELECT end_offset FROM (
        SELECT end_offset, sum(size) OVER (ORDER BY end_offset DESC) - size AS later {_BETWEEN}
    ) WHERE later >= ? LIMIT 1
"""


def _checksum(stream_id: int, end: int, count: int, stamps: bytes, body: bytes) -> int:
    return checksum(_IDENTITY.pack(stream_id, end, count) + stamps, body)


def _stamp_index(stamps: bytes, offset: int) -> int:
    """Which stamp covers a chunk."""
    indexes = range(len(stamps) // STAMP.size)
    return bisect_right(indexes, offset, key=lambda i: _stamp(stamps, i)[0]) - 1


def _stamp(stamps: bytes, index: int) -> tuple[int, int]:
    offset, time = STAMP.unpack_from(stamps, index * STAMP.size)
    return offset, time


def between(stamps: bytes, start: int, stop: int) -> list[Stamp]:
    first, last = _stamp_index(stamps, start), _stamp_index(stamps, stop - 1)
    later = STAMP.iter_unpack(stamps[(first + 1) * STAMP.size : (last + 1) * STAMP.size])
    return [(start, _stamp(stamps, first)[1]), *later]


def to_rows(stream_id: int, batches: Iterable[Batch], stamps: bytes) -> Iterator[Row]:
    for batch in merge(batches):
        own = stamps
        if len(stamps) > STAMP.size:
            first, last = _stamp_index(stamps, batch.offset), _stamp_index(stamps, batch.end - 1)
            own = stamps[first * STAMP.size : (last + 1) * STAMP.size]
        # Token streams have a stamp for each chunk, which would take as much room as the text.
        if len(own) > STAMP.size:
            own = zlib.compress(own, 1).ljust(STAMP.size + 1)
        digest = _checksum(stream_id, batch.end, batch.count, own, batch.body)
        yield stream_id, batch.end, batch.count, len(batch.body), digest, own, batch.body


def to_batch(row: Row) -> Batch:
    stream_id, end, count, digest, stamps, body = row
    try:
        intact = digest == _checksum(stream_id, end, count, stamps, body)
    except (TypeError, struct.error):
        intact = False
    if not intact:
        raise Damaged(f"the segment that ends at offset {end!r:.20} fails its checksum")
    return Batch(end - count, count, body)


def stamps_of(row: Row) -> bytes:
    """A lone stamp is stored as it is. Several are compressed, and padded to be longer than one."""
    stamps: bytes = row[4]
    return stamps if len(stamps) == STAMP.size else zlib.decompress(stamps)
