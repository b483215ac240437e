"""Group commit: whatever arrives during one transaction shares the next, and its fsync."""

import asyncio
import contextlib
import logging
import time
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate
from typing import Any, Final, TypeVar

from trilane_protocol.errors import Refusal
from trilane_protocol.requests import End, Produce

from . import rules
from .errors import Damaged, StoreError
from .interface import Store
from .operations import Operation, Outcome, Procedure, PutRecord

log = logging.getLogger(__name__)

T = TypeVar("T")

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
#: For a while after somebody has steered, groups are this small, so that the answer is quick too.
_HURRIED_BYTES: Final = 96 << 10
HURRY_SECONDS: Final = 1.0
_PROCEDURE_BYTES: Final = 64 << 10
_TIDY_SECONDS: Final = 5.0
#: A store that has failed is tried this often, with more than a group, since a nearly full disk
#: still takes small writes. It cannot be left to producers: a proxy may be keeping them away.
_PROBE_SECONDS: Final = 1.0
_PROBE_BYTES: Final = 2 << 20
_PROBE_KEY: Final = "probes", "probe"

#: An operation, its size, whom to tell, and how many were submitted before it.
_Entry = tuple[Operation, int, Done, int]


def _lines(operation: Operation) -> Sequence[str]:
    if isinstance(operation, Procedure):
        return operation.lines
    return (operation.collection if isinstance(operation, PutRecord) else operation.stream,)


class Committer:
    """Owns a store's writes, in a task that is never cancelled."""

    def __init__(self, store: Store, timed: Callable[[float], None] = lambda _: None) -> None:
        """``timed`` is told how many seconds each commit took."""
        #: Why writes cannot be relied on, until one of full size has worked again.
        self.failure: str | None = None
        #: The size of all that is submitted and not yet answered. Submitters bound it.
        self.pending_bytes = 0
        #: Called when a group has been answered, or other nodes' writes have been told.
        self.after_group: Callable[[], None] = lambda: None
        self._store = store
        store.after_others = lambda: self.after_group()
        self._hurry_until = 0.0
        #: Whether a procedure is queued. Its caller does nothing until it has the answer.
        self._awaited = False
        self._timed = timed
        self._loop = asyncio.get_running_loop()
        self._queue: list[_Entry] = []
        self._submitted = self._answered = 0
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._wake = asyncio.Event()
        self._closing = False
        self._probe_due = store.doubtful
        self._probe_timer: asyncio.TimerHandle | None = None
        self._tidying = asyncio.create_task(self._tidy())
        #: Ends on ``close``, or with the exception of a fault in our own code.
        self.task = asyncio.create_task(self._run())

    def submit(self, operation: Operation, size: int, done: Done) -> None:
        """Queue an operation. Those of one stream are applied and answered in this order."""
        if not self._queue:
            self._wake.set()
        self._queue.append((operation, size, done, self._submitted))
        self._submitted += 1
        self.pending_bytes += size

    def call(self, procedure: Procedure, size: int, done: Callable[[Outcome], None]) -> None:
        self._awaited = True
        if procedure.urgent:
            self._hurry_until = self._loop.time() + HURRY_SECONDS
        self.submit(procedure, size, lambda _, __, outcome: done(outcome))

    async def perform(self, procedure: Procedure, size: int = _PROCEDURE_BYTES) -> Any:
        """Return what the procedure returns, or raise its ``Refusal``."""
        future: asyncio.Future[Outcome] = self._loop.create_future()
        self.call(
            procedure, size, lambda outcome: None if future.done() else future.set_result(outcome)
        )
        if isinstance(outcome := await future, Refusal):
            raise outcome
        return outcome

    async def settled(self) -> None:
        """Wait until all that was submitted before this call has been answered."""
        if self._answered < self._submitted:
            waiter = self._loop.create_future()
            self._waiters.append((self._submitted, waiter))
            await waiter

    async def close(self) -> None:
        """Commit what is queued, then stop."""
        self._closing = True
        self._tidying.cancel()
        self._wake.set()
        await asyncio.shield(self.task)

    async def _run(self) -> None:
        not_before = 0.0
        while self._queue or not self._closing:
            if self._probe_due and not self._closing:
                await self._probe()
            elif self._queue:
                wait = not_before - self._loop.time()
                if wait > 0 and self.pending_bytes < _SMALL_BYTES and not self._awaited:
                    await asyncio.sleep(wait)
                started, self._awaited = self._loop.time(), False
                hurried = started < self._hurry_until
                group = self._take_group(_HURRIED_BYTES if hurried else _GROUP_BYTES)
                self._answer(group, await self._write([entry[0] for entry in group]))
                spacing = min(_SPACING_EACH * (len(group) - 1), _MAX_SPACING)
                not_before = started + (spacing / 4 if hurried else spacing)
            else:
                self._wake.clear()
                await self._wake.wait()
        if self._probe_timer:
            self._probe_timer.cancel()

    def _take_group(self, limit: int) -> list[_Entry]:
        queue, self._queue = self._queue, []
        if self.pending_bytes <= limit:
            return queue
        count = bisect_left(list(accumulate(entry[1] for entry in queue)), limit) + 1
        group, room = queue[:count], limit // 4
        # A little that others have for the disk goes ahead of the rest of a flood.
        served = {line for entry in group for line in _lines(entry[0])}
        passed: set[str] = set()
        for entry in queue[count:]:
            operation, size = entry[:2]
            lines = _lines(operation)
            urgent = type(operation) is Procedure and operation.urgent and room > -limit
            if passed.isdisjoint(lines) and (urgent or (size <= room and served.isdisjoint(lines))):
                group.append(entry)
                room -= size
            else:
                passed.update(lines)
                self._queue.append(entry)
        return group

    async def _write(self, operations: Sequence[Operation]) -> Sequence[Outcome]:
        started = time.perf_counter()
        try:
            outcomes = await self._store.write(operations)
        except StoreError as error:
            if isinstance(error, Damaged) and (half := len(operations) // 2):
                # Only those that touch the damage need fail.
                first = await self._write(operations[:half])
                return [*first, *await self._write(operations[half:])]
            self._failed(error)
            return [await self._unavailable(operation, error) for operation in operations]
        self._timed(time.perf_counter() - started)
        return outcomes

    def _failed(self, error: StoreError, probing: bool = False) -> None:
        if isinstance(error, Damaged) and not probing:
            log.error("a write met damaged data: %s", error)
        elif self.failure is None:
            log.error("writes are failing: %s", error)
            self.failure = str(error)
        if self._probe_timer is None:
            self._probe_timer = self._loop.call_later(_PROBE_SECONDS, self._time_to_probe)

    def _time_to_probe(self) -> None:
        self._probe_due = True
        self._wake.set()

    async def _probe(self) -> None:
        self._probe_due, self._probe_timer = False, None
        try:
            for value in (b"0".ljust(_PROBE_BYTES), None):
                await self._store.write([PutRecord(*_PROBE_KEY, value, None)])
        except StoreError as error:
            self._failed(error, probing=True)
            return
        if self.failure is not None:
            log.info("writes work again")
            self.failure = None

    async def _unavailable(self, operation: Operation, error: StoreError) -> Refusal:
        refusal = error.refusal()
        if isinstance(operation, Produce | End):
            try:
                stream = await self._store.stream(operation.stream)
            except StoreError:
                return refusal
            if operation.incarnation >= stream.incarnation:
                refusal.details["seq"] = rules.stored_seq(stream, operation.incarnation)
        return refusal

    async def _tidy(self) -> None:
        untidy = self._store.untidy
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TIDY_SECONDS):
                    await untidy.wait()
            untidy.clear()
            try:
                while await self.in_between(self._store.tidy):
                    pass
            except StoreError as error:
                self._failed(error)

    async def in_between(self, step: Callable[[], Awaitable[T]]) -> T:
        """Do a step of some long work. If others are writing, leave them twice as long after it."""
        started, submitted = self._loop.time(), self._submitted
        result = await step()
        if self._submitted > submitted or self._queue:
            await asyncio.sleep(2 * (self._loop.time() - started))
        return result

    def _answer(self, group: list[_Entry], outcomes: Sequence[Outcome]) -> None:
        for (operation, size, done, _), outcome in zip(group, outcomes, strict=True):
            self.pending_bytes -= size
            done(operation, size, outcome)
        self._answered = self._queue[0][3] if self._queue else self._submitted
        self.after_group()
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for ticket, waiter in waiters:
                if ticket > self._answered:
                    self._waiters.append((ticket, waiter))
                elif not waiter.done():
                    waiter.set_result(None)
