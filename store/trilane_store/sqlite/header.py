"""What the first bytes of a database file say of it.

They are read by hand because SQLite would put files beside a stranger's database.
"""

import struct
from pathlib import Path
from typing import Final, NamedTuple

from ..errors import Damaged, StoreError
from . import schema

#: Its signature, page size, number of pages, user version and application id.
_LAYOUT: Final = struct.Struct(">16sH10xI28xI4xI")
SIZE: Final = _LAYOUT.size


class Header(NamedTuple):
    #: Of the whole file, unless a write-ahead log has a later header.
    size: int
    version: int
    application_id: int


def parse(start: bytes) -> Header:
    if len(start) < SIZE or not start.startswith(b"SQLite format 3\0"):
        raise Damaged("it does not begin with a SQLite header")
    _, page_bytes, pages, version, application_id = _LAYOUT.unpack_from(start)
    return Header(page_bytes * pages, version, application_id)


def read(path: Path) -> Header:
    """Call it before connecting: closing any descriptor of a file drops the process's locks."""
    with path.open("rb") as file:
        return parse(file.read(SIZE))


def as_backup(start: bytes) -> bytes:
    """The start of a database, made that of a backup: one file, with no write-ahead log."""
    return start[:18] + b"\1\1" + start[20:68] + schema.BACKUP_ID.to_bytes(4) + start[72:]


def check_version(name: object, version: int) -> None:
    if version > len(schema.MIGRATIONS):
        raise StoreError(
            f"{name} was written by a newer Trilane (format {version}, and this one reads up to "
            f"{len(schema.MIGRATIONS)}); upgrade Trilane"
        )


def check_size(size: int, header: Header) -> None:
    if size < header.size:
        raise Damaged(f"it is cut short, at {size:,} of {header.size:,} bytes")
