"""The database file held still while commits go on, to be copied or to be scrubbed.

Commits go to the write-ahead log, and only a checkpoint changes the database file. So from one
complete checkpoint until the next is allowed, that file is one moment of the database.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Final

from ..errors import StoreError
from ..interface import Snapshot
from . import header, residue
from .database import Database

_TRIES: Final = 100
_PAUSE_SECONDS: Final = 0.02


class StillFile:
    def __init__(self, path: Path, descriptor: int, writer: Database) -> None:
        """The descriptor must outlive the connections: closing it drops their locks."""
        self._path = path
        self._descriptor = descriptor
        self._writer = writer
        self._in_use = asyncio.Lock()

    @asynccontextmanager
    async def _held(self) -> AsyncIterator[None]:
        async with self._in_use:
            try:
                await self._writer.hold_checkpoints(True)
                for _ in range(_TRIES):
                    if await self._writer.checkpoint():
                        break
                    await asyncio.sleep(_PAUSE_SECONDS)
                else:
                    raise StoreError("another program is reading the database")
                yield
            finally:
                await self._writer.hold_checkpoints(False)

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Snapshot]:
        if self._in_use.locked():
            raise StoreError("another backup is under way, or an erasure")
        async with self._held():
            yield Snapshot(os.fstat(self._descriptor).st_size, self._read)

    async def _read(self, start: int, size: int) -> bytes:
        try:
            data = await asyncio.to_thread(os.pread, self._descriptor, size, start)
        except OSError as error:
            raise StoreError(f"cannot read the database: {error.strerror}") from error
        return data if start else header.as_backup(data)

    async def scrub(self, no_commits: asyncio.Lock) -> None:
        """Wipe every page, and empty the log."""
        try:
            async with self._held():
                await asyncio.to_thread(residue.wipe_file, self._descriptor)
                # Meanwhile, pages that were not yet wiped may have been copied into the log.
                pages: set[int] = set()
                for _ in range(_TRIES):
                    async with no_commits:
                        pages |= await asyncio.to_thread(residue.logged_pages, self._path)
                        if await self._writer.empty_log():
                            await asyncio.to_thread(residue.wipe_pages, self._descriptor, pages)
                            return
                    await asyncio.sleep(_PAUSE_SECONDS)
                raise StoreError("another program is reading the database")
        except OSError as error:
            raise StoreError(f"cannot scrub the database: {error.strerror}") from error
