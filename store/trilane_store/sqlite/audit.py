"""Checking all that a data folder or a backup holds. It changes nothing, and takes no lock."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from .. import lineage, segments
from ..errors import Damaged
from ..model import Stream
from . import folder, header, journal, lock, records, streams
from .database import naming
from .scanning import Progress, database_of, intact, reading

_SEGMENT_IDS: Final = "SELECT rowid FROM segments WHERE stream = ? ORDER BY end_offset"
_SEGMENT: Final = f"SELECT {segments.COLUMNS} FROM segments WHERE rowid = ? AND stream = ?"


@dataclass
class Report:
    streams: int = 0
    chunks: int = 0
    records: int = 0
    #: One sentence for each piece of damage.
    faults: list[str] = field(default_factory=list)


def audit(source: Path, progress: Progress) -> Report:
    """Raises ``StoreError`` if it is not ours, or so damaged that nothing can be read."""
    path = database_of(source)
    with naming(path):
        return audit_file(path, progress)


def audit_file(path: Path, progress: Progress) -> Report:
    found, size, logged = header.read(path), path.stat().st_size, folder.has_log(path)
    # Before the database is read, since a server may go on adding to both.
    noted = lock.noted_commits(path.parent) if path.name == folder.DATABASE else 0
    with reading(path) as database:
        run = _Audit(database, size, progress)
        if not logged:
            with run.noting(""):
                header.check_size(size, found)
        with run.noting(""):
            folder.check_commits(database, noted)
        run.contents()
        progress("checking pages", 0, 0)
        with run.noting("its pages do not fit together: "):
            folder.check_structure(database)
        with run.noting(""):
            database.execute("PRAGMA writable_schema = RESET")  # It has hidden what does not parse.
            folder.check_schema(database)
        return run.report


def holes(stream: Stream, spans: Iterable[tuple[int, int]]) -> Iterator[range]:
    """The offsets that a stream should have and that none of these spans, in order, covers."""
    due = stream.first_offset
    for start, end in [*spans, (stream.next_offset, stream.next_offset)]:
        if start > due:
            yield range(due, start)
        due = max(due, end)


def inherited(
    stream: Stream, spans_of: Callable[[int], Iterable[tuple[int, int]]]
) -> Iterator[tuple[int, int]]:
    """The spans that a fork has from others, given the spans of each stream by its id."""
    for first, (stop, owner, _, erased) in lineage.spans(stream):
        for start, end in [(first, stop)] if erased else spans_of(owner):
            if start < stop and first < end:
                yield max(start, first), min(end, stop)


def lost(stream: Stream, hole: range) -> str:
    return f"stream {stream.name!r}: offsets {hole[0]} to {hole[-1]} are lost"


class _Audit:
    def __init__(self, database: sqlite3.Connection, size: int, progress: Progress) -> None:
        self.report = Report()
        self._database = database
        self._size = size
        self._done = 0
        self._progress = progress

    @contextmanager
    def noting(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (Damaged, sqlite3.DatabaseError) as error:
            self.report.faults.append(f"{subject}{error}")

    def _advance(self, size: int) -> None:
        self._done += size
        self._progress("checking chunks", min(self._done, self._size), self._size)

    def contents(self) -> None:
        database, report, fault = self._database, self.report, self.report.faults.append
        journalled = defaultdict(list)
        for entries in intact(database, "journal", "*", lambda r: [*journal.entries_of(r)], fault):
            for stream_id, batch in entries:
                journalled[stream_id].append((batch.offset, batch.end))
        found = intact(database, "streams", streams.COLUMNS, streams.with_sealed_offset, fault)
        # Streams come by id, and so a source before its forks.
        sources: dict[int, list[tuple[int, int]]] = {}
        for stream, sealed in found:
            report.streams += not stream.is_remnant
            unsealed = [span for span in journalled.get(stream.id, ()) if span[0] >= sealed]
            report.chunks += sum(end - start for start, end in unsealed)
            own = lineage.joined([*self._segment_spans(stream), *unsealed])
            if stream.forks:
                sources[stream.id] = own
            if not stream.is_remnant:
                self._check_stream(
                    stream, [*inherited(stream, lambda id: sources.get(id, ())), *own]
                )
        report.records = sum(1 for _ in intact(database, "records", "*", records.from_row, fault))
        self._advance(self._size)

    def _segment_spans(self, stream: Stream) -> Iterator[tuple[int, int]]:
        """Those that are intact. Whatever is wrong with another shows as the chunks it lacks."""
        with suppress(sqlite3.DatabaseError):
            for (rowid,) in self._database.execute(_SEGMENT_IDS, (stream.id,)).fetchall():
                with suppress(Damaged, sqlite3.DatabaseError):
                    for row in self._database.execute(_SEGMENT, (rowid, stream.id)):
                        batch = segments.to_batch(row)
                        self._advance(len(batch.body))
                        if batch.body:
                            start = max(batch.offset, stream.first_offset)
                            self.report.chunks += max(batch.end - start, 0)
                        yield batch.offset, batch.end

    def _check_stream(self, stream: Stream, spans: list[tuple[int, int]]) -> None:
        self.report.faults += [lost(stream, hole) for hole in holes(stream, spans)]
        with self.noting(f"stream {stream.name!r}: "):
            rows = self._database.execute(streams.SELECT_ATTEMPTS, (stream.id, stream.attempts))
            streams.attempts_from(stream, rows.fetchall())
