"""A group of operations, worked out in memory.

A backend loads what ``Needs`` lists, runs the operations through a ``Transaction``, and writes
down ``changes`` and ``written``. Only a procedure reads more, through the reader that it is given.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final

from msgspec.structs import replace

from trilane_protocol.batches import Batch
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.requests import Checkpoint, End, Open, Produce
from trilane_protocol.states import Status

from . import rules
from .cursors import Cursor, cursor_key
from .errors import StoreError
from .model import Attempt, Change, Record, RecordKey, Stream, Written, new_epoch
from .operations import Operation, Outcome, Procedure, PutRecord
from .reader import Reader
from .view import View

log = logging.getLogger(__name__)

#: Procedures that find all they read in memory never wait, so the loop is let run this often.
_TURN_SECONDS: Final = 0.003


class Needs:
    """What must be loaded before some operations can run."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self.streams: set[str] = set()
        self.records: set[RecordKey] = set()
        #: Stream names, each with a key that wants to open it.
        self.keys: set[tuple[str, str]] = set()
        self.procedures = False
        for operation in operations:
            if type(operation) is Produce:
                self.streams.add(operation.stream)
            elif isinstance(operation, Procedure):
                self.procedures = True
            elif isinstance(operation, PutRecord):
                self.records.add((operation.collection, operation.id))
            else:
                self.streams.add(operation.stream)
                if isinstance(operation, Open):
                    self.keys.add((operation.stream, operation.key))
                elif isinstance(operation, Checkpoint):
                    self.records.add(cursor_key(operation.stream, operation.cursor))


class Transaction:
    def __init__(
        self,
        now: int,
        streams: Mapping[str, Stream],
        records: Mapping[RecordKey, Record | None],
        used_keys: set[tuple[int, str]],
        new_id: Callable[[], int],
    ) -> None:
        """``used_keys`` is by stream id and key. It is the only argument that gets changed."""
        self.now = now
        #: The streams that have changed, by name, and how they did, by id.
        self.streams: dict[str, Stream] = {}
        self.changes: dict[int, Change] = {}
        self.written: Written = {}
        #: By what a view has listed, how many records it asked for, and which came.
        self.listed: dict[tuple[str, str, str | None], tuple[int, list[Record]]] = {}
        self.tallies: Counter[str] = Counter()
        self._loaded = streams
        self._records = records
        self._used_keys = used_keys
        self._new_id = new_id

    def run(self, operation: Operation) -> Outcome:
        """Apply any operation but a procedure. A refused one leaves no trace."""
        try:
            if type(operation) is Produce:
                return self._produce(operation)
            assert not isinstance(operation, Produce | Procedure)
            return self._step(operation)
        except Refusal as refusal:
            return refusal.with_traceback(None)

    async def run_all(self, operations: Sequence[Operation], stored: Reader) -> list[Outcome]:
        outcomes, began = [], time.perf_counter()
        for operation in operations:
            if type(operation) is not Procedure:
                outcomes.append(self.run(operation))
                continue
            outcomes.append(await self._perform(operation, View(self, stored)))
            if time.perf_counter() - began > _TURN_SECONDS:
                await asyncio.sleep(0)
                began = time.perf_counter()
        return outcomes

    async def _perform(self, procedure: Procedure, view: View) -> Outcome:
        try:
            outcome = await procedure.run(view)
        except Refusal as refusal:
            return refusal.with_traceback(None)
        except StoreError:
            raise
        except Exception:
            log.exception("a procedure failed")
            return Refusal(Code.UNAVAILABLE, "a fault in the server; see its log", retry=False)
        for change in view.changes:
            self._note(change)
        for collection, records in view.written.items():
            self.written.setdefault(collection, {}).update(records)
        return outcome

    def _produce(self, request: Produce) -> Stream:
        before = self.streams.get(request.stream) or self._loaded[request.stream]
        after, batches = rules.admit(before, request, self.now)
        if after.revision != before.revision:
            return self._move(before, after, batches)
        if batches:
            self._note(Change(before, after, batches))
        return after

    def _step(self, step: Open | End | Checkpoint | PutRecord) -> Outcome:
        if isinstance(step, PutRecord):
            return self._put(step)
        stream = self.streams.get(step.stream) or self._loaded[step.stream]
        match step:
            case Open():
                used = (stream.id, step.key) in self._used_keys and stream.attempts > 0
                stream = self._move(stream, rules.open_stream(stream, step, used, self.now))
                self._used_keys.add((stream.id, step.key))
                return stream
            case End():
                return self._move(stream, rules.end(stream, step, self.now))
            case Checkpoint():
                rules.check_checkpoint(stream, step)
                key = cursor_key(step.stream, step.cursor)
                Cursor.of(self._record(key)).check_not_failed()
                return self._put(PutRecord(*key, Cursor(step.offset, step.epoch).value, None))

    def _move(self, before: Stream, after: Stream, batches: Sequence[Batch] = ()) -> Stream:
        if after is before:
            return after
        self._note(change := self.change(before, after, batches))
        return change.stream

    def change(self, before: Stream, after: Stream, batches: Sequence[Batch]) -> Change:
        change = Change(before, after, list(batches))
        if after.attempts > before.attempts:
            change.attempts = ((Attempt(before.next_offset, after.incarnation), after.key),)
        if before.status is Status.ABSENT and after.status is not Status.ABSENT:
            rules.check_name_is_free(before)
            change.stream = replace(
                after, id=self._new_id(), epoch=new_epoch(), created_at=after.created_at or self.now
            )
        return change

    def _note(self, change: Change) -> None:
        stream = self.streams[change.stream.name] = change.stream
        whole = self.changes.setdefault(stream.id, change)
        if whole is not change:
            whole.stream = stream
            whole.batches += change.batches
            whole.attempts += change.attempts
            whole.stamps += change.stamps
            if stream.is_gone:  # Deleted, along with what was added.
                whole.batches, whole.attempts = [], ()

    def _record(self, key: RecordKey) -> Record | None:
        return self.written.get(key[0], {}).get(key[1], self._records.get(key))

    def _put(self, put: PutRecord) -> Record | None:
        key = put.collection, put.id
        version = current.version if (current := self._record(key)) else 0
        if put.version not in (None, version):
            raise Refusal(Code.CONFLICT, f"the record is at version {version}", version=version)
        record = None if put.value is None else Record(*key, version + 1, put.value, put.due_at)
        self.written.setdefault(put.collection, {})[put.id] = record
        return record
