"""Group commit: whatever arrives during one transaction shares the next, and its fsync."""

import asyncio
import logging
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Final

from trilane_protocol.errors import Code, Refusal
from trilane_protocol.requests import End, Produce

from . import rules
from .errors import StoreError
from .interface import Store
from .operations import Operation, Outcome

log = logging.getLogger(__name__)

#: Called with an operation, the size it was submitted with, and its outcome.
Done = Callable[[Any, int, Any], None]

#: A commit costs as much CPU as ten tokens, so under load small ones are spaced out to carry more:
#: by this many seconds for each operation after the first in the last group, up to a limit.
_SPACING_EACH: Final = 0.0005
_MAX_SPACING: Final = 0.004
_SMALL_BYTES: Final = 256 << 10
#: A group is cut at about this size. Were it to take a producer's whole window, the loop would have
#: nothing to parse while the disk works, and then the disk nothing to write.
_GROUP_BYTES: Final = 1400 << 10
_TIDY_AFTER_IDLE: Final = 5.0


class Committer:
    """Owns a store's writes, in a task that is never cancelled."""

    def __init__(self, store: Store) -> None:
        #: The size of all that is submitted and not yet answered. Submitters bound it.
        self.pending_bytes = 0
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._queue: list[tuple[Operation, int, Done]] = []
        self._submitted = self._answered = 0
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._wake = asyncio.Event()
        self._closing = self._failing = self._untidy = False
        self._timer = self._loop.call_later(_TIDY_AFTER_IDLE, self._tick)
        #: Ends on ``close``, or with the exception of a fault in our own code.
        self.task = asyncio.create_task(self._run())

    def submit(self, operation: Operation, size: int, done: Done) -> None:
        """Queue an operation. Operations are applied and answered in the order submitted."""
        if not self._queue:
            self._wake.set()
        self._queue.append((operation, size, done))
        self._submitted += 1
        self.pending_bytes += size

    async def settled(self) -> None:
        """Wait until all that was submitted before this call has been answered."""
        if self._answered < self._submitted:
            waiter = self._loop.create_future()
            self._waiters.append((self._submitted, waiter))
            await waiter

    async def close(self) -> None:
        """Commit what is queued, then stop."""
        self._closing = True
        self._timer.cancel()
        self._wake.set()
        await asyncio.shield(self.task)

    def _tick(self) -> None:
        self._untidy = True
        self._wake.set()
        self._timer = self._loop.call_later(_TIDY_AFTER_IDLE, self._tick)

    async def _run(self) -> None:
        not_before = 0.0
        while self._queue or not self._closing:
            if self._queue:
                wait = not_before - self._loop.time()
                if wait > 0 and self.pending_bytes < _SMALL_BYTES:
                    await asyncio.sleep(wait)
                started = self._loop.time()
                group = self._take_group()
                self._answer(group, await self._write([entry[0] for entry in group]))
                not_before = started + min(_SPACING_EACH * (len(group) - 1), _MAX_SPACING)
            elif self._untidy:
                await self._tidy()
            else:
                self._wake.clear()
                await self._wake.wait()

    def _take_group(self) -> list[tuple[Operation, int, Done]]:
        queue = self._queue
        count = len(queue)
        if self.pending_bytes > _GROUP_BYTES:
            count = bisect_left(list(accumulate(entry[1] for entry in queue)), _GROUP_BYTES) + 1
        self._queue = queue[count:]
        return queue[:count]

    async def _write(self, operations: Sequence[Operation]) -> Sequence[Outcome]:
        try:
            outcomes = await self._store.write(operations)
        except StoreError as error:
            if not self._failing:
                log.error("writes are failing: %s", error)
            self._failing = True
            return [await self._unavailable(operation) for operation in operations]
        if self._failing:
            log.info("writes work again")
            self._failing = False
        return outcomes

    async def _unavailable(self, operation: Operation) -> Refusal:
        refusal = Refusal(Code.UNAVAILABLE, "the server could not write to its store; try again")
        if isinstance(operation, Produce | End):
            try:
                stream = await self._store.stream(operation.stream)
            except StoreError:
                return refusal
            if operation.incarnation >= stream.incarnation:
                refusal.details["seq"] = rules.stored_seq(stream, operation.incarnation)
        return refusal

    async def _tidy(self) -> None:
        try:
            self._untidy = await self._store.tidy()
        except StoreError as error:
            log.warning("housekeeping failed: %s", error)
            self._untidy = False

    def _answer(
        self, group: list[tuple[Operation, int, Done]], outcomes: Sequence[Outcome]
    ) -> None:
        for (operation, size, done), outcome in zip(group, outcomes, strict=True):
            self.pending_bytes -= size
            done(operation, size, outcome)
        self._answered += len(group)
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for ticket, waiter in waiters:
                if ticket > self._answered:
                    self._waiters.append((ticket, waiter))
                elif not waiter.done():
                    waiter.set_result(None)
