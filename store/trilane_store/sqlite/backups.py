"""Backup files: writing one down, taking one of a folder, and making a folder of one."""

import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from ..errors import Damaged, StoreError
from ..model import SIGNING_KEYS, new_epoch
from . import folder, header, lock, schema, streams
from .audit import Report, audit_file
from .database import connect, for_rows, naming
from .lock import Lock
from .scanning import Progress, database_of, reading

_PAGES_PER_STEP: Final = 1024
_STREAMS_PER_STEP: Final = 512


@contextmanager
def new_backup(path: Path) -> Iterator[Path]:
    """A private file to fill, which gets its name once it is whole and on disk."""
    if path.exists() and (not path.is_file() or path.stat().st_size):
        raise StoreError(f"{path} exists; a backup replaces nothing, so choose another name")
    try:
        descriptor, name = tempfile.mkstemp(".partial", f".{path.name[:50]}.", path.parent)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from error
    os.close(descriptor)
    draft = Path(name)
    try:
        yield draft
        folder.put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def copy_folder(data: Path, draft: Path, progress: Progress) -> None:
    """Fill a new backup from a data folder, whether or not a server is running on it."""
    path = database_of(data)
    noted = lock.noted_commits(data)

    def step(status: int, left: int, pages: int) -> None:
        progress("copying", (pages - left) * folder.PAGE_BYTES, pages * folder.PAGE_BYTES)

    with naming(path):
        if not folder.has_log(path):
            header.check_size(path.stat().st_size, header.read(path))
        with reading(path) as database, closing(connect(draft)) as copy:
            folder.check_commits(database, noted)  # The copy could not show it.
            copy.execute("PRAGMA journal_mode = OFF")
            # Steps would start again after each of a server's commits, were no transaction open.
            database.backup(copy, pages=_PAGES_PER_STEP, progress=step)
    with draft.open("r+b") as file:
        os.pwrite(file.fileno(), header.as_backup(file.read(header.SIZE)), 0)


@contextmanager
def new_folder(data: Path) -> Iterator[Path]:
    """A file to fill, which becomes the database of a data folder that has none."""
    path = data / folder.DATABASE

    def check_vacant() -> None:
        if path.exists() or folder.has_log(path):
            raise StoreError(f"{data} holds data already; choose a new folder, or move it away")

    check_vacant()
    with closing(Lock(data)) as owner:
        check_vacant()
        with folder.drafting(path, owner) as draft:
            yield draft
            with closing(connect(draft)) as database:
                _renew_epochs(database)
                database.execute("DELETE FROM records WHERE collection = ?", (SIGNING_KEYS,))


def restore(name: str, parts: Iterable[bytes], data: Path, progress: Progress) -> Report:
    """Make a data folder of a backup's bytes, whose first part holds the whole header."""
    parts = iter(parts)
    start = next(parts, b"")
    try:
        found = header.parse(start)
    except Damaged:
        found = None
    if found is None or found.application_id != schema.BACKUP_ID:
        raise StoreError(f"{name} is not a file that `trilane backup` wrote")
    header.check_version(name, found.version)
    with naming(name, "; `trilane salvage` saves what is intact"), new_folder(data) as draft:
        with draft.open("wb") as file:
            for part in chain([start], parts):
                file.write(part)
                progress("copying", file.tell(), found.size)
            header.check_size(file.tell(), found)
        if found.version < len(schema.MIGRATIONS):
            with closing(connect(draft)) as database:
                database.executescript(schema.upgrade_script(found.version))
        report = audit_file(draft, progress)
        if report.faults:
            raise Damaged(report.faults[0])
    return report


def _renew_epochs(database: sqlite3.Connection) -> None:
    """Consumers may have seen chunks past the end of this history, at offsets it will use again."""
    page, last = f"{streams.SELECT} WHERE id > ? ORDER BY id LIMIT {_STREAMS_PER_STEP}", 0
    database.execute("BEGIN")
    while rows := database.execute(page, (last,)).fetchall():
        renewed = []
        for stream, sealed_offset in map(streams.with_sealed_offset, rows):
            epoch = stream.epoch and new_epoch()
            renewed.append(streams.to_row(replace(stream, epoch=epoch), sealed_offset))
        for statement in for_rows(streams.UPSERT, renewed):
            database.execute(*statement)
        last = stream.id
    database.execute("COMMIT")
