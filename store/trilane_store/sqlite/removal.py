"""Taking chunks out of segments, a little in each transaction.

Trimming or deleting a stream only notes its segments as garbage. Erasing replaces them.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from msgspec import msgpack

from trilane_protocol.batches import Batch

from ..errors import Damaged
from ..lineage import Span
from ..model import Record
from . import records, segments
from .checksum import Row
from .database import Database, Statement, for_rows

#: Records by stream id, each with the spans in which its segments are garbage.
GARBAGE: Final = "garbage"

_STEP_BYTES: Final = 512 << 10
_STREAMS_PER_STEP: Final = 8
_DELETE: Final = "DELETE FROM segments WHERE rowid IN (VALUES {})"
#: One that is only partly between them stays.
IS_GARBAGE: Final = (
    "stream = ?1 AND end_offset > ?2 AND end_offset <= ?3 AND end_offset - count >= ?2"
)
_SOME_GARBAGE: Final = f"SELECT rowid, size FROM segments WHERE {IS_GARBAGE} LIMIT 64"
#: From the one that holds an offset, or from an erased range that ends there and can be extended.
_FROM: Final = """
    SELECT rowid, size, end_offset - count, end_offset FROM segments
    WHERE stream = ?1 AND end_offset >= ?2 AND (end_offset > ?2 OR size = 0)
    ORDER BY end_offset LIMIT 64
"""
_ONE: Final = f"SELECT {segments.COLUMNS} FROM segments WHERE rowid = ?"


def note_garbage(garbage: Mapping[int, list[Span]]) -> list[Statement]:
    notes = [Record(GARBAGE, str(id), 1, msgpack.encode(spans)) for id, spans in garbage.items()]
    return records.statements({GARBAGE: {note.id: note for note in notes}})


def noted(note: Record) -> list[tuple[int, int, int]]:
    """Each as the parameters of ``IS_GARBAGE``."""
    return [(int(note.id), start, stop) for start, stop in msgpack.decode(note.value)]


async def collect(database: Database) -> list[Statement]:
    """What removes some garbage, or nothing if there is none."""
    found: list[Row] = []
    cleared: dict[str, Record | None] = {}
    room = _STEP_BYTES
    for row in await database.query(records.FIRST_OF, (GARBAGE, _STREAMS_PER_STEP)):
        rows: list[Row] = []
        for span in noted(note := records.from_row(row)):
            rows += await database.query(_SOME_GARBAGE, span) if len(rows) < 64 else ()
        for rowid, size in rows:
            if room <= 0:
                break
            found.append((rowid,))
            room -= size
        if room <= 0:
            break
        if len(rows) < 64:
            cleared[note.id] = None
    return [*for_rows(_DELETE, found), *records.statements({GARBAGE: cleared})]


async def erase(
    database: Database, id: int, start: int, stop: int, now: int
) -> tuple[list[Statement], int]:
    """What erases some chunks from ``start`` on, and the offset that it gets to."""
    taken, room = [], _STEP_BYTES
    for row in await database.query(_FROM, (id, start)) if start < stop else ():
        if row[2] >= stop or room <= 0:
            break
        taken.append(row)
        room -= row[1]
    if not taken or taken[-1][3] <= start:
        return [], stop
    low, high = taken[0][2], taken[-1][3]
    rows: list[Row] = []
    # A damaged segment goes whole: it cannot be cut, and none of it would ever be served.
    if taken[0][1] and low < start:
        with suppress(Damaged):
            rows += await _part(database, taken[0][0], id, low, start)
            low = start
    if taken[-1][1] and high > stop:
        with suppress(Damaged):
            rows += await _part(database, taken[-1][0], id, stop, high)
            high = stop
    # The range keeps the time of its last chunk, by which retention finds its place.
    with suppress(Damaged):
        (last,) = await database.query(_ONE, (taken[-1][0],))
        segments.to_batch(last)
        ((_, now),) = segments.between(segments.stamps_of(last), high - 1, high)
    rows += segments.to_rows(id, [Batch(low, high - low, b"")], segments.STAMP.pack(low, now))
    deletions = for_rows(_DELETE, [row[:1] for row in taken])
    return [*deletions, *for_rows(segments.INSERT, rows)], min(high, stop)


async def _part(database: Database, rowid: int, id: int, start: int, stop: int) -> list[Row]:
    (row,) = await database.query(_ONE, (rowid,))
    batch = segments.to_batch(row).cut(start, stop)
    return list(segments.to_rows(id, [batch], segments.stamps_of(row)))
