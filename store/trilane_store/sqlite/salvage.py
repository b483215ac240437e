"""Copying all that is intact in a damaged database into a new data folder.

Chunks keep their offsets. Where some are lost, a hole stays, and a reader is still told of it.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from trilane_protocol.batches import Batch
from trilane_protocol.states import Status

from ..errors import Damaged
from ..model import Stream
from . import folder, journal, records, segments, streams
from .audit import Report, audit_file
from .backups import new_folder
from .checksum import Row, signed
from .database import connect, for_rows, naming
from .scanning import Progress, database_of, intact, reading

#: Chunks whose stream has lost its own row are kept under this prefix, by the stream's id.
NAMELESS: Final = "lost+found/"


def salvage(source: Path, data: Path, progress: Progress) -> Report:
    """Return what the new folder holds, and all that was wrong with the source."""
    path = database_of(source)
    with naming(path), new_folder(data) as draft:
        faults = audit_file(path, progress).faults
        folder.create(draft)
        with reading(path) as old, closing(connect(draft)) as new:
            new.execute("BEGIN")
            _Copy(old, new).run(progress, path.stat().st_size)
            new.execute("COMMIT")
        report = audit_file(draft, progress)
    # What still lacks chunks is told from the copy, which may have more than an index could find.
    report.faults += [fault for fault in faults if not fault.startswith("stream ")]
    return report


def _ignore(fault: str) -> None:
    """The audit has told of it."""


class _Copy:
    def __init__(self, old: sqlite3.Connection, new: sqlite3.Connection) -> None:
        self._old = old
        self._new = new

    def _insert(self, template: str, rows: Iterable[Row]) -> None:
        for statement in for_rows(template, list(rows)):
            self._new.execute(*statement)

    def run(self, progress: Progress, size: int) -> None:
        old, done = self._old, 0
        for row in intact(old, "segments", segments.COLUMNS, _segment, _ignore):
            self._insert(segments.INSERT, [row])
            progress("copying", done := min(done + len(row[-1]), size), size)
        for found in intact(old, "streams", streams.COLUMNS, streams.with_sealed_offset, _ignore):
            self._copy_stream(*found)
        self._name_the_nameless()
        for now, entries in intact(old, "journal", "*", _journal_row, _ignore):
            for stream_id, batch in entries:
                self._seal(stream_id, batch, now)
        for record in intact(old, "records", "*", records.from_row, _ignore):
            for statement in records.statements({record[:2]: record}):
                self._new.execute(*statement)
        # Chunks that a stream's row counts and the journal has lost are a hole like any other.
        unsealed = f"{streams.SELECT} WHERE sealed_offset < next_offset"
        for row in self._new.execute(unsealed).fetchall():
            stream = streams.from_row(row)
            self._put(stream, stream.next_offset)

    def _put(self, stream: Stream, sealed_offset: int) -> None:
        self._insert(streams.UPSERT, [streams.to_row(stream, sealed_offset)])

    def _copy_stream(self, stream: Stream, sealed_offset: int) -> None:
        try:
            cursor = self._old.execute(streams.SELECT_ATTEMPTS, (stream.id, stream.attempts))
            streams.attempts_from(stream, rows := cursor.fetchall())
        except (Damaged, sqlite3.DatabaseError):
            self._keep_last_attempt(stream, sealed_offset)
        else:
            self._put(stream, sealed_offset)
            self._insert(streams.INSERT_ATTEMPTS, rows)

    def _keep_last_attempt(self, stream: Stream, sealed_offset: int) -> None:
        self._put(replace(stream, attempts=1), sealed_offset)
        attempt = signed(stream.id, 1, stream.attempt_offset, stream.incarnation, stream.key)
        self._insert(streams.INSERT_ATTEMPTS, [attempt])

    def _name_the_nameless(self) -> None:
        for stream_id, first, end in self._new.execute(
            "SELECT stream, min(end_offset - count), max(end_offset) FROM segments "
            "WHERE stream NOT IN (SELECT id FROM streams) GROUP BY stream"
        ).fetchall():
            stream = Stream(f"{NAMELESS}{stream_id}", end, id=stream_id, first_offset=first)
            stream = stream.revised(epoch=0, status=Status.FAILED, incarnation=0)
            self._keep_last_attempt(stream, end)

    def _seal(self, stream_id: int, batch: Batch, now: int) -> None:
        row = self._new.execute(f"{streams.SELECT} WHERE id = ?", (stream_id,)).fetchone()
        if row is None:
            return
        stream, sealed_offset = streams.with_sealed_offset(row)
        if batch.offset >= sealed_offset:
            stamp = segments.STAMP.pack(batch.offset, now)
            self._insert(segments.INSERT, segments.to_rows(stream_id, [batch], stamp))
            if batch.end > stream.next_offset:
                stream = stream.appended(batch.end - stream.next_offset, now)
            self._put(stream, batch.end)


def _segment(row: Row) -> Row:
    batch = segments.to_batch(row)
    return *row[:3], len(batch.body), *row[3:]


def _journal_row(row: Row) -> tuple[int, list[tuple[int, Batch]]]:
    return row[1], list(journal.entries_of(row))
