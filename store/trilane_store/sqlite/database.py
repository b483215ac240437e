"""A connection to SQLite: statements in, rows out, and its errors turned into ours."""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Final, Self

import aiosqlite

from ..errors import Damaged, StoreError
from .folder import read_only_uri

# At DEBUG it would log every parameter, and so every chunk.
logging.getLogger("aiosqlite").setLevel(logging.INFO)

Row = Sequence[Any]
Statement = tuple[str, Sequence[Any]]

_WRITER_SETTINGS: Final = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = OFF;
    PRAGMA journal_size_limit = 67108864;
"""
_MAX_ROWS: Final = 512
#: A cached statement keeps a copy of all that was last bound to it, so the cache must be small.
_CACHED_STATEMENTS: Final = 8
_STATEMENT_BYTES: Final = 2 << 20


def translate(error: sqlite3.Error) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return (Damaged if damaged else StoreError)(str(error))


@lru_cache(maxsize=256)
def _expand(template: str, rows: int, columns: int) -> str:
    return template.format(",".join([f"({','.join('?' * columns)})"] * rows))


def for_rows(template: str, rows: Sequence[Row], row_bytes: int = 1) -> Iterator[Statement]:
    """Statements that put many rows in place of ``{}`` at a time.

    SQLite's thread must win the GIL back after each step, and ``executemany`` steps once a row.
    """
    most = min(_STATEMENT_BYTES // row_bytes + 1, _MAX_ROWS)
    for start in range(0, len(rows), most):
        part = rows[start : start + most]
        yield _expand(template, len(part), len(part[0])), list(chain.from_iterable(part))


class Database:
    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection

    @classmethod
    async def reader(cls, path: Path) -> Self:
        return cls(await aiosqlite.connect(read_only_uri(path), uri=True, isolation_level=None))

    @classmethod
    async def writer(cls, path: Path, upgrade: str) -> Self:
        connection = await aiosqlite.connect(
            path, isolation_level=None, cached_statements=_CACHED_STATEMENTS
        )
        try:
            await connection.executescript(_WRITER_SETTINGS + upgrade)
        except BaseException:
            await connection.close()
            raise
        return cls(connection)

    async def query(self, sql: str, parameters: Sequence[Any] = ()) -> Sequence[Row]:
        try:
            return list(await self._connection.execute_fetchall(sql, parameters))
        except sqlite3.Error as error:
            raise translate(error) from error

    async def query_for(self, template: str, keys: Sequence[Row]) -> list[Row]:
        rows: list[Row] = []
        for statement in for_rows(template, keys):
            rows += await self.query(*statement)
        return rows

    async def commit(self, statements: Sequence[Statement]) -> None:
        """Run the statements as one transaction, which is on disk when this returns."""
        if self._connection.in_transaction:
            await self.query("ROLLBACK")
        if len(statements) > 1:
            statements = [("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())]
        try:
            for statement in statements:
                await self.query(*statement)
        except StoreError:
            if self._connection.in_transaction:
                await self.query("ROLLBACK")
            raise

    async def close(self) -> None:
        await self._connection.close()
