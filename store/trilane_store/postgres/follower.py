"""Following the log, so that this node hears of every commit once and in order.

A notification only says when to look. Without one it looks anyway, a moment later.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Final, NamedTuple

from ..checksum import Row
from ..errors import StoreError
from ..model import Stream
from . import entries, schema
from .database import NODES, Database, connect, translating
from .entries import Entry
from .rows import Query

if TYPE_CHECKING:
    from .database import Connection

log = logging.getLogger(__name__)

#: The hint that there is a call to answer, or an answer. A commit's is its node's number.
CALL: Final = "call"
_POLL_SECONDS: Final = 0.25
_PAGE: Final = 64
#: From the last that was seen, or from the head if that is behind it. With the database's time.
_NEWS: Final = f"""
    SELECT number, nonce, previous, last_id, CASE WHEN number > $1 THEN body END,
        date_part('epoch', clock_timestamp())
    FROM log WHERE number >= least($1, (SELECT max(number) FROM log)) ORDER BY number LIMIT {_PAGE}
"""
_HEAD: Final = "SELECT number, nonce, last_id, history FROM log, meta ORDER BY number DESC LIMIT 1"


class Position(NamedTuple):
    number: int
    nonce: int
    last_id: int


class _Astray(StoreError):
    def __init__(self, went_back: bool) -> None:
        cause = "the database has gone back" if went_back else "it has missed commits"
        super().__init__(f"this node must start afresh: {cause}")
        self.went_back = went_back


def _check(rows: Sequence[Row], seen: Position) -> None:
    """That the log goes on from there."""
    if not rows:
        raise StoreError("the database is being restored")
    number, own, previous = rows[0][:3]
    if number > seen.number + 1:
        raise _Astray(went_back=False)
    if number < seen.number or (own if number == seen.number else previous) != seen.nonce:
        raise _Astray(went_back=True)


class Follower:
    def __init__(
        self,
        database: Database,
        prepare: Callable[[Sequence[Entry], Query], Awaitable[dict[str, Stream]]],
        tell: Callable[[Sequence[Entry], dict[str, Stream]], None],
        on_trouble: Callable[[bool], None],
    ) -> None:
        """``on_trouble`` is told whether it is for good."""
        self.node = secrets.randbits(30) + 1
        self.position: Position
        #: The database's clock less ours, in seconds.
        self.skew = 0.0
        #: Held while our own commit ends. No news is told meanwhile.
        self.turn = asyncio.Lock()
        self.on_call: Callable[[], None] = lambda: None
        self.on_return: Callable[[], None] = lambda: None
        self._database = database
        self._prepare, self._tell, self._on_trouble = prepare, tell, on_trouble
        self._history = 0
        self._due = asyncio.Event()
        self._waiters: list[asyncio.Future[None]] = []

    async def begin_at_head(self, connection: Connection) -> None:
        ((number, nonce, last_id, self._history),) = await connection.fetch(_HEAD)
        self.position = Position(number, nonce, last_id)

    def start(self) -> None:
        self._database.start(self._run())

    async def catch_up(self) -> None:
        if self._database.down:
            raise StoreError(str(self._database.down))
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        self._due.set()
        await waiter

    async def read(self, connection: Connection) -> None:
        """Tell all that is new."""
        query = partial(self._database.on, connection)
        while True:
            seen, before = self.position, time.time()
            rows = await query(_NEWS, seen.number)
            _check(rows, seen)
            # It was read at some moment of the query, so move no further than that shows.
            self.skew = min(max(self.skew, rows[0][5] - time.time()), rows[0][5] - before)
            seen = self.position
            if news := [row for row in rows if row[0] > seen.number]:
                decoded = [entries.decode(row[4]) for row in news]
                streams = await self._prepare(decoded, query)
                async with self.turn:
                    if self.position != seen:
                        continue
                    self.position = Position(news[-1][0], news[-1][1], news[-1][3])
                    self._tell(decoded, streams)
            if len(rows) < _PAGE:
                return

    def _hinted(self, _: object, __: int, ___: str, hint: object) -> None:
        if hint == CALL:
            self.on_call()
        elif hint != str(self.node):
            self._due.set()

    async def _run(self) -> None:
        database = self._database
        while True:
            try:
                await self._listen()
                continue
            except StoreError as error:
                if not database.down:
                    log.error("%s", error)
                database.down = error
                self._answer(len(self._waiters), error)
                if isinstance(error, _Astray) and await self._give_up(error):
                    return
                self._on_trouble(False)
            except Exception:
                log.exception("cannot follow the log")
                database.down = StoreError("a fault in the server; see its log")
                self._answer(len(self._waiters), database.down)
                self._on_trouble(True)
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _give_up(self, error: _Astray) -> bool:
        """The first node to find that commits were lost sees to it that consumers are told."""
        try:
            async with schema.prepared(self._database.url) as connection:
                history = await connection.fetchval("SELECT history FROM meta")
                if error.went_back and history == self._history:
                    log.error("commits were lost, so every stream gets a new epoch")
                    await connection.execute(schema.RENEW_EPOCHS)
        except StoreError:
            return False
        self._on_trouble(True)
        return True

    async def _listen(self) -> None:
        """Returns if its connection breaks, since that alone says nothing of the database."""
        database = self._database
        with translating():
            connection = await connect(database.url)
        try:
            await database.bounded(
                connection, connection.add_listener(schema.CHANNEL, self._hinted)
            )
            await database.on(
                connection, "SELECT pg_advisory_lock_shared($1, $2)", NODES, self.node
            )
            await self._look(connection)
            await database.on(connection, schema.VOUCH)
            if not await database.on(connection, schema.ORIGINAL):
                raise _Astray(went_back=True)
            if database.down:
                log.info("PostgreSQL is back")
                self.on_return()
                database.down = None
            connection.add_termination_listener(lambda _: self._due.set())
            with contextlib.suppress(StoreError):
                while True:
                    await self._pause()
                    await self._look(connection)
        finally:
            connection.terminate()

    async def _pause(self) -> None:
        timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._due.set)
        await self._due.wait()
        timer.cancel()

    async def _look(self, connection: Connection) -> None:
        self._due.clear()
        count = len(self._waiters)
        await self.read(connection)
        self._answer(count)

    def _answer(self, count: int, error: StoreError | None = None) -> None:
        answered, self._waiters = self._waiters[:count], self._waiters[count:]
        for waiter in answered:
            if waiter.done():
                continue
            if error:
                waiter.set_exception(StoreError(str(error)))
            else:
                waiter.set_result(None)
