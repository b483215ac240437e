"""What procedures read. No other write is under way then, so it is all that is stored.

It reads in the loop's own thread, where a few rows cost less than the trip to another.
"""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Final

from ..model import Record, RecordKey, Stream, Written
from . import streams
from .checksum import Row
from .database import connect, read_only_uri, translate
from .records import RecordReader

#: Small records that were lately read or written are remembered, and so is the lack of one.
_REMEMBERED: Final = 10_000
_SMALL_BYTES: Final = 600


class Committed(RecordReader):
    def __init__(self, path: Path, clock: Callable[[], int]) -> None:
        super().__init__(self._select)
        #: The store's own memory of streams, to which this adds those that a procedure asks for.
        self.known: dict[str, Stream] = {}
        self._clock = clock
        self._records: dict[RecordKey, Record | None] = {}
        self._connection = connect(read_only_uri(path))
        self.close = self._connection.close
        # It opens its files now, while there are descriptors to be had.
        self._connection.execute("SELECT 1 FROM commits").fetchall()

    @property
    def now(self) -> int:
        return self._clock()

    async def _select(self, sql: str, parameters: Sequence[object]) -> Sequence[Row]:
        connection = self._connection
        try:
            if not connection.in_transaction:  # Or each query would take the locks anew.
                connection.execute("BEGIN")
            return connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise translate(error) from error

    def finish(self) -> None:
        """After a group's procedures, and before its commit."""
        self._connection.rollback()

    async def stream(self, name: str) -> Stream:
        if name not in self.known:
            rows = await self._select(f"{streams.SELECT} WHERE name = ?", (name,))
            self.known[name] = streams.from_row(rows[0]) if rows else Stream(name)
        return self.known[name]

    async def record(self, collection: str, id: str) -> Record | None:
        try:
            return self._records[collection, id]
        except KeyError:
            record = await super().record(collection, id)
        self._remember(collection, [(id, record)])
        return record

    async def records(self, collection: str, prefix: str, after: str, limit: int) -> list[Record]:
        found = await super().records(collection, prefix, after, limit)
        self._remember(collection, [(record.id, record) for record in found])
        return found

    def stored(self, written: Written) -> None:
        for collection, records in written.items():
            self._remember(collection, records.items())

    def _remember(self, collection: str, found: Iterable[tuple[str, Record | None]]) -> None:
        remembered = self._records
        for id, record in found:
            if record is None or len(record.value) <= _SMALL_BYTES:
                remembered[collection, id] = record
            else:
                remembered.pop((collection, id), None)
        if len(remembered) > _REMEMBERED:
            remembered.clear()
