"""A stream's row, and the recovery of what the journal adds to it."""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import astuple

from trilane_protocol.states import Lifecycle, Status

from ..errors import Damaged
from ..model import Stream
from . import journal
from .database import Database, Row
from .journal import Tail

_COLUMNS: Final = (*Stream.__struct_fields__, "sealed_offset")
SELECT: Final = f"SELECT {', '.join(_COLUMNS)} FROM streams"
UPSERT: Final = (
    f"INSERT INTO streams ({', '.join(_COLUMNS)}) VALUES {{}} ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(f"{c} = excluded.{c}" for c in _COLUMNS if c not in ("id", "name"))
)
_STATUS: Final = _COLUMNS.index("status")
_LIFECYCLE: Final = _COLUMNS.index("lifecycle")


def to_row(stream: Stream, sealed_offset: int) -> Row:
    return *astuple(stream), sealed_offset


def from_row(row: Row) -> Stream:
    values = list(row[:-1])
    try:
        values[_STATUS] = Status(values[_STATUS])
        values[_LIFECYCLE] = Lifecycle(values[_LIFECYCLE])
    except ValueError as error:
        raise Damaged(f"the row of stream {row[0]!r} is unreadable") from error
    return Stream(*values)


async def recover(
    database: Database, rows: Sequence[Row]
) -> tuple[dict[str, Stream], dict[int, Tail]]:
    """Replay journal rows: the streams that they add to, and their tails, oldest first."""
    ids = {stream_id for row in rows for stream_id, _ in journal.entries_of(row)}
    stored = await database.query_for(f"{SELECT} WHERE id IN (VALUES {{}})", [(i,) for i in ids])
    streams = {stream.id: stream for stream in map(from_row, stored)}
    sealed = {stream_id: row[-1] for stream_id, row in zip(streams, stored, strict=True)}
    tails: dict[int, Tail] = {}
    for row in rows:
        position, now = row[:2]
        for stream_id, batch in journal.entries_of(row):
            # A row stays until all of it is sealed, so parts may be sealed or deleted already.
            if stream_id not in streams or batch.offset < sealed[stream_id]:
                continue
            stream = streams[stream_id]
            tail = tails.get(stream_id)
            if tail is None:
                tail = tails[stream_id] = Tail(stream.name, sealed[stream_id], position, now)
            if batch.offset != tail.offset + tail.count:
                raise Damaged(f"the journal lacks chunks of stream {stream.name!r}")
            tail.add(batch, now)
            if batch.offset >= stream.next_offset:
                streams[stream_id] = stream.appended(batch.count, now)
    return {streams[i].name: streams[i] for i in tails}, tails
