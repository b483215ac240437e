"""Reads outside commits. Those that arrive during one trip to the reader's thread share the next.

A trip of its own costs a small read ten times its work, as the two threads pass the GIL to and fro.
"""

import asyncio
import sqlite3
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Final

from ..checksum import Row
from .database import Database, translating

#: A trip takes no more reads after this long, so that its first is not kept waiting.
_TRIP_SECONDS: Final = 0.001

_Answer = asyncio.Future[Sequence[Row]]
_Asked = tuple[str, Sequence[Any], _Answer]


def _trip(
    connection: sqlite3.Connection, asked: deque[_Asked]
) -> list[tuple[_Answer, Sequence[Row] | Exception]]:
    found: list[tuple[_Answer, Sequence[Row] | Exception]] = []
    deadline = time.perf_counter() + _TRIP_SECONDS
    while asked and (not found or time.perf_counter() < deadline):
        sql, parameters, answer = asked.popleft()
        try:
            found.append((answer, connection.execute(sql, parameters).fetchall()))
        except Exception as error:
            found.append((answer, error))
    return found


class Readings:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._asked: deque[_Asked] = deque()
        self._task: asyncio.Task[None] | None = None

    async def query(self, sql: str, parameters: Sequence[Any] = ()) -> Sequence[Row]:
        answer: _Answer = asyncio.get_running_loop().create_future()
        self._asked.append((sql, parameters, answer))
        if self._task is None:
            self._task = asyncio.create_task(self._serve())
        with translating():
            return await answer

    async def _serve(self) -> None:
        try:
            while self._asked:
                for answer, found in await self._database.call(_trip, self._asked):
                    if answer.done():
                        continue
                    if isinstance(found, Exception):
                        answer.set_exception(found)
                    else:
                        answer.set_result(found)
        finally:
            self._task = None

    async def close(self) -> None:
        """Answer what has been asked."""
        if self._task:
            await self._task
