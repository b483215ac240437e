"""The database as one file at one moment, while commits go on.

Commits go to the write-ahead log, and only a checkpoint changes the database file. So from one
complete checkpoint until the next is allowed, that file can be read as it is, with no copy made.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final

from ..errors import StoreError
from ..interface import Snapshot
from . import header
from .database import Database

_TRIES: Final = 100
_PAUSE_SECONDS: Final = 0.02


class Snapshots:
    def __init__(self, writer: Database, descriptor: int) -> None:
        """The descriptor must outlive the connections: closing it drops their locks."""
        self._writer = writer
        self._descriptor = descriptor
        self._taken = False

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Snapshot]:
        if self._taken:
            raise StoreError("another backup is under way")
        self._taken = True
        try:
            await self._writer.hold_checkpoints(True)
            for _ in range(_TRIES):
                if await self._writer.checkpoint():
                    break
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                raise StoreError("another program is reading the database")
            size = os.fstat(self._descriptor).st_size
            yield Snapshot(size, self._read)
        finally:
            self._taken = False
            await self._writer.hold_checkpoints(False)

    async def _read(self, start: int, size: int) -> bytes:
        try:
            data = await asyncio.to_thread(os.pread, self._descriptor, size, start)
        except OSError as error:
            raise StoreError(f"cannot read the database: {error.strerror}") from error
        return data if start else header.as_backup(data)
