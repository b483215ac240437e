"""The data folder: its lock, and whether the database in it is ours to open."""

import fcntl
import os
import sqlite3
import struct
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, Final

from ..errors import Damaged, StoreError
from . import schema

DATABASE: Final = "trilane.db"
#: Larger pages make bulk writes and replay a tenth quicker, and double what a token writes to disk.
PAGE_BYTES: Final = 8192

#: Checking every page takes time in proportion to size, so only files up to this size get it at
#: start. In larger ones, damage is found by SQLite and by our checksums when it is read.
_FULL_CHECK_BYTES: Final = 64 << 20
#: From SQLite's file header: its signature, the user version and the application id.
_HEADER: Final = struct.Struct(">16s44xI4xI")


def lock(folder: Path) -> BinaryIO:
    """Create the folder and own it until the returned file is closed, or the process dies."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = (folder / "lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise StoreError(
            f"{folder} is in use by another Trilane process; stop it, or choose another folder"
        ) from None
    return file


def read_only_uri(path: Path) -> str:
    return f"{path.absolute().as_uri()}?mode=ro"


def prepare(path: Path) -> int:
    """Return the database's schema version, creating it if need be. Changes no existing file."""
    if not path.exists():
        _create(path)
    # The header is read by hand because SQLite would put files beside a stranger's database.
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(b"SQLite format 3\0"):
        raise Damaged("it does not begin with a SQLite header")
    _, version, application_id = _HEADER.unpack(header)
    if application_id != schema.APPLICATION_ID:
        raise StoreError(f"{path} is another program's database; choose another folder")
    _check_version(path, version)
    with closing(sqlite3.connect(read_only_uri(path), uri=True)) as database:
        # After a crash the latest header may be in the write-ahead log.
        version = int(database.execute("PRAGMA user_version").fetchone()[0])
        _check_version(path, version)
        if path.stat().st_size <= _FULL_CHECK_BYTES:
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise Damaged(verdict.splitlines()[-1])
    return version


def _check_version(path: Path, version: int) -> None:
    if version > len(schema.MIGRATIONS):
        raise StoreError(
            f"{path} was written by a newer Trilane (format {version}, and this one reads up to "
            f"{len(schema.MIGRATIONS)}); upgrade Trilane"
        )


def _create(path: Path) -> None:
    """Build it under another name, so that a crash cannot leave half a database."""
    log = path.with_name(f"{path.name}-wal")
    if log.exists() and log.stat().st_size:
        raise Damaged(f"it is missing, though its log {log.name} is there")
    draft = path.with_name(f"{path.name}.new")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    draft.touch(0o600)
    with closing(sqlite3.connect(draft, isolation_level=None)) as database:
        # auto_vacuum can only be chosen now. It lets free pages be given back later.
        database.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL")
        database.executescript(schema.upgrade_script(0))
        database.execute("PRAGMA journal_mode = WAL")
    draft.rename(path)
    for folder in (path.parent, path.absolute().parent.parent):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
