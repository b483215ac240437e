"""What ``trilane import`` reads: our own JSON Lines, and the database of @nanobpm/agentic.

Each gives a stream's head, then its entries in order, then the next stream's head.
"""

import io
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, Final, Literal

import click
import msgspec
from msgspec import Struct

from trilane_protocol import jsontext
from trilane_protocol.limits import MAX_MESSAGE_BYTES
from trilane_protocol.shapes import Count, Integer
from trilane_protocol.states import DEFAULT_CONTENT_TYPE, Lifecycle

#: Takes how many of how many are done.
Progress = Callable[[int, int], None]

_LINES_PER_REPORT: Final = 4096


class Head(Struct, rename="camel", kw_only=True):
    stream: str
    status: Literal["open", "completed", "failed", "cancelled", "abandoned"]
    exit_code: Integer | None = None
    first_offset: Integer = 0
    next_offset: Integer
    lifecycle: Lifecycle = Lifecycle.LONG_LIVED
    content_type: str = DEFAULT_CONTENT_TYPE
    meta: dict[str, Any] = msgspec.field(default_factory=dict)
    created_at: Integer = 0
    #: The latest attempt, which no entry shows if it began before the first or after the last.
    incarnation: Integer | None = None
    attempt_offset: Integer = 0


class Unreadable(Struct):
    """The rest of a stream, or all of it. The next stream follows."""

    stream: str
    problem: str


class Entry(Struct, gc=False):
    """A chunk, or else a number of erased ones."""

    offset: Integer
    at: Integer
    chunk: str | None = None
    erased: Count | None = None
    #: Of an attempt that begins here.
    incarnation: Integer | None = None


def _parsed(line: str) -> Head | Entry:
    fields = jsontext.loads(line.encode())
    if type(fields) is dict and "stream" in fields:
        return msgspec.convert(fields, Head)
    entry = msgspec.convert(fields, Entry)
    if (entry.chunk is None) == (entry.erased is None):
        raise ValueError("it needs either a chunk or a count of erased ones")
    return entry


def json_lines(file: BinaryIO, size: int, progress: Progress) -> Iterator[Head | Entry]:
    text, number, done = io.TextIOWrapper(file, "utf-8-sig"), 0, 0
    try:
        while line := text.readline(MAX_MESSAGE_BYTES):
            number, done = number + 1, done + len(line)
            if not line.isspace():
                yield _parsed(line)
            if number % _LINES_PER_REPORT == 1 or len(line) > _LINES_PER_REPORT:
                progress(min(done, size or done), size)
    except UnicodeDecodeError:
        raise click.ClickException("the file is not UTF-8; save it as that") from None
    except (ValueError, msgspec.ValidationError) as error:
        problem = f"is not as `trilane export --format jsonl` writes it: {error}"
        raise click.ClickException(f"line {number} {problem}") from None


def _text(stored: bytes) -> str:
    """JavaScript may store half an emoji, which comes as the UTF-8 of a lone surrogate."""
    try:
        return stored.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return stored.decode("utf-8", "surrogateescape")


def _milliseconds(iso: str, place: str) -> int:
    try:
        time = datetime.fromisoformat(iso)
    except (ValueError, TypeError):
        raise ValueError(f"{place} is {iso!r}, which is no ISO time") from None
    return round(1000 * time.replace(tzinfo=time.tzinfo or UTC).timestamp())


def _agentic_stream(database: sqlite3.Connection, row: Any) -> Iterator[Head | Entry]:
    name, lifecycle, status, created_at, first, head = row
    where = "FROM agentic_transcript_chunk WHERE stream = ?"
    bounds = f"SELECT (SELECT min(chunk_offset) {where}), (SELECT max(chunk_offset) {where})"
    lowest, highest = database.execute(bounds, (name, name)).fetchone()
    if lowest is not None:
        first, head = lowest if first is None else min(first, lowest), max(head, highest + 1)
    due, at = head if first is None else first, _milliseconds(created_at, "created_at")
    fields = {"stream": name, "lifecycle": lifecycle, "status": status, "createdAt": at}
    yield msgspec.convert(fields | {"firstOffset": due, "nextOffset": head}, Head)
    chunks = f"SELECT chunk_offset, CAST(chunk AS TEXT), appended_at {where} ORDER BY chunk_offset"
    for offset, chunk, appended_at in database.execute(chunks, (name,)):
        at = _milliseconds(appended_at, f"appended_at of offset {offset}")
        if offset > due:  # Its ring had dropped these before they were stored.
            yield Entry(due, at, erased=offset - due)
        yield Entry(offset, at, chunk)
        due = offset + 1
    if head > due:
        yield Entry(due, at, erased=head - due)


def agentic(path: Path, progress: Progress) -> Iterator[Head | Entry | Unreadable]:
    columns = "stream, lifecycle, status, created_at, first_offset, next_offset"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.text_factory = _text
            database.execute("BEGIN")
            ((total,),) = database.execute("SELECT count(*) FROM agentic_transcript_chunk")
            done = 0
            for row in database.execute(f"SELECT {columns} FROM agentic_transcript_stream"):
                try:
                    for item in _agentic_stream(database, row):
                        yield item
                        if (done := done + (type(item) is Entry)) % _LINES_PER_REPORT == 1:
                            progress(min(done, total), total)
                except (ValueError, TypeError, msgspec.ValidationError) as error:
                    yield Unreadable(str(row[0]), str(error))
    except sqlite3.Error as error:
        problem = f"cannot be read as a transcript of @nanobpm/agentic: {error}"
        raise click.ClickException(f"{path} {problem}") from None
