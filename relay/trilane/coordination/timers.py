"""What is due is a record with a due time, so that it survives a restart."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final

from trilane_protocol.errors import Refusal
from trilane_store.committer import Committer
from trilane_store.model import Record
from trilane_store.operations import Outcome, Procedure
from trilane_store.reader import Reader
from trilane_store.view import View

#: Deals with a record that is due. If it leaves it due, it is called again.
Handler = Callable[[View, Record], Awaitable[None]]

#: The store's clock may be set, and the loop's does not count a machine's sleep.
_LONGEST_MS: Final = 60_000
_AFTER_FAILURE_MS: Final = 1000
_SIZE: Final = 16 << 10


class Timer:
    """For one collection, of which it handles up to ``step`` records in a commit."""

    def __init__(
        self, store: Reader, committer: Committer, collection: str, handler: Handler, step: int
    ) -> None:
        self._store = store
        self._committer = committer
        self._collection = collection
        self._handler = handler
        self._step = step
        self._planned: tuple[int, asyncio.TimerHandle] | None = None
        self._closed = False
        self._fire()

    def plan(self, due_at: int | None) -> None:
        if due_at is None or self._closed or (self._planned and self._planned[0] <= due_at):
            return
        if self._planned:
            self._planned[1].cancel()
        delay = min(due_at - self._store.now, _LONGEST_MS) / 1000
        self._planned = due_at, asyncio.get_running_loop().call_later(delay, self._fire)

    def _fire(self) -> None:
        self._planned = None
        self._committer.call(Procedure(self._run), _SIZE, self._ran)

    async def _run(self, view: View) -> int | None:
        for record in await view.earliest(self._collection, "", self._step):
            if (record.due_at or 0) > view.now:
                break
            await self._handler(view, record)
        return next((r.due_at for r in await view.earliest(self._collection, "", 1)), None)

    def _ran(self, outcome: Outcome) -> None:
        self.plan(self._store.now + _AFTER_FAILURE_MS if isinstance(outcome, Refusal) else outcome)

    def close(self) -> None:
        self._closed = True
        if self._planned:
            self._planned[1].cancel()
