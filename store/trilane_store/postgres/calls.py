"""Asking the other nodes. They are whoever is connected, which PostgreSQL knows by their locks."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Final

from ..errors import StoreError
from .database import NODES, OUR_LOCKS, Database
from .follower import CALL, Follower
from .schema import CHANNEL

_PATIENCE_SECONDS: Final = 3.0
_POLL_SECONDS: Final = 0.5

_HINT: Final = f"pg_notify('{CHANNEL}', '{CALL}')"
_ASK: Final = f"""
    INSERT INTO calls (node, call, question) SELECT DISTINCT objid::bigint, $2::bigint, $3::bytea
    FROM pg_locks WHERE {OUR_LOCKS} AND classid = {NODES} AND objid::bigint <> $1
    RETURNING node, {_HINT}
"""
_OF_CALL: Final = "node = ANY($1) AND call = $2"
_TAKE: Final = f"DELETE FROM calls WHERE {_OF_CALL} AND answer IS NOT NULL RETURNING node, answer"
_ASKED: Final = "SELECT call, question FROM calls WHERE node = $1 AND answer IS NULL"
_ANSWER: Final = f"UPDATE calls SET answer = $3 WHERE node = $1 AND call = $2 RETURNING {_HINT}"
FORGET: Final = "DELETE FROM calls WHERE at < now() - interval '30 s'"


async def _until(event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_POLL_SECONDS):
            await event.wait()
    event.clear()


class Calls:
    def __init__(
        self, database: Database, follower: Follower, answer: Callable[[bytes], Awaitable[bytes]]
    ) -> None:
        self._database = database
        self._follower = follower
        self._answer = answer
        self._waiting: set[asyncio.Event] = set()
        follower.on_call = self._hinted
        database.start(self._serve())

    def _hinted(self) -> None:
        for event in self._waiting:
            event.set()

    async def ask(self, question: bytes) -> list[bytes]:
        fetch, call = self._database.fetch, secrets.randbits(62)
        answers: list[bytes] = []
        self._waiting.add(news := asyncio.Event())
        try:
            silent = {row[0] for row in await fetch(_ASK, self._follower.node, call, question)}
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while silent and time.monotonic() < deadline:
                await _until(news)
                for node, answer in await fetch(_TAKE, list(silent), call):
                    silent.remove(node)
                    answers.append(answer)
        finally:
            self._waiting.remove(news)
        if silent:
            await fetch(f"DELETE FROM calls WHERE {_OF_CALL}", list(silent), call)
        return list(filter(None, answers))

    async def _serve(self) -> None:
        fetch, node = self._database.fetch, self._follower.node
        self._waiting.add(news := asyncio.Event())
        while True:
            await _until(news)
            with contextlib.suppress(StoreError):  # Whoever has asked will find that out too.
                if asked := await fetch(_ASKED, node):
                    await self._follower.catch_up()
                for call, question in asked:
                    await fetch(_ANSWER, node, call, await self._answer(question))
