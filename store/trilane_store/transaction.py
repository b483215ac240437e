"""A group of operations, worked out in memory.

A backend loads what ``Needs`` lists, runs the operations through a ``Transaction``, and writes
down ``changes`` and ``written``. Nothing here does I/O.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence

from msgspec.structs import replace

from trilane_protocol import jsontext
from trilane_protocol.batches import Batch
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.requests import Checkpoint, End, Open, Produce
from trilane_protocol.states import Status

from . import rules
from .model import Attempt, Change, Record, RecordKey, Stream, cursor_key, new_epoch
from .operations import Atomic, Delete, Operation, Outcome, PutRecord, Result, Step, Trim


class Needs:
    """What must be loaded before some operations can run."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self.streams: set[str] = set()
        self.records: set[RecordKey] = set()
        #: Stream names, each with a key that wants to open it.
        self.keys: set[tuple[str, str]] = set()
        self._add(operations)

    def _add(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            if type(operation) is Produce:
                self.streams.add(operation.stream)
            elif isinstance(operation, Atomic):
                self._add(operation.steps)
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
        used_keys: MutableMapping[tuple[int, str], bool],
        new_id: Callable[[], int],
    ) -> None:
        """``used_keys`` is by stream id and key. It is the only mapping that gets changed."""
        self.now = now
        #: The streams that have changed, by name, and how they did, by id.
        self.streams: dict[str, Stream] = {}
        self.changes: dict[int, Change] = {}
        #: The records to store, or with None to delete.
        self.written: dict[RecordKey, Record | None] = {}
        self._loaded = streams
        self._records = records
        self._used_keys = used_keys
        self._new_id = new_id

    def run(self, operation: Operation) -> Outcome:
        """Apply one operation. A refused one leaves no trace."""
        try:
            if type(operation) is Produce:
                return self._produce(operation)
            if isinstance(operation, Atomic):
                return self._atomic(operation.steps)
            return self._step(operation)
        except Refusal as refusal:
            return refusal.with_traceback(None)

    def _produce(self, request: Produce) -> Stream:
        before = self.streams.get(request.stream) or self._loaded[request.stream]
        after, batches = rules.admit(before, request, self.now)
        if after.revision != before.revision:
            return self._move(before, after, batches)
        if batches:
            self._note(Change(before, after, batches))
        return after

    def _step(self, step: Step) -> Result:
        if isinstance(step, Produce):
            return self._produce(step)
        if isinstance(step, PutRecord):
            return self._put(step)
        stream = self.streams.get(step.stream) or self._loaded[step.stream]
        match step:
            case Open():
                used = (stream.id, step.key) in self._used_keys and stream.attempts > 0
                stream = self._move(stream, rules.open_stream(stream, step, used, self.now))
                self._used_keys[stream.id, step.key] = True
                return stream
            case End():
                return self._move(stream, rules.end(stream, step, self.now))
            case Trim():
                return self._move(stream, rules.trim(stream, step.before))
            case Delete():
                return self._move(stream, rules.delete(stream))
            case Checkpoint():
                rules.check_checkpoint(stream, step)
                value = jsontext.dumps({"offset": step.offset, "epoch": step.epoch})
                return self._put(PutRecord(*cursor_key(step.stream, step.cursor), value, None))

    def _move(self, before: Stream, after: Stream, batches: Sequence[Batch] = ()) -> Stream:
        if after is before:
            return after
        change = Change(before, after, list(batches))
        if after.attempts > before.attempts:
            change.attempts = ((Attempt(after.attempt_offset, after.incarnation), after.key),)
            if before.status is Status.ABSENT:
                epoch = new_epoch()
                change.stream = replace(after, id=self._new_id(), epoch=epoch, created_at=self.now)
        self._note(change)
        return change.stream

    def _note(self, change: Change) -> None:
        stream = self.streams[change.stream.name] = change.stream
        whole = self.changes.setdefault(stream.id, change)
        if whole is not change:
            whole.stream = stream
            whole.batches += change.batches
            whole.attempts += change.attempts
            if stream.epoch is None:  # Deleted, along with what was added.
                whole.batches, whole.attempts = [], ()

    def _put(self, put: PutRecord) -> Record | None:
        key = put.collection, put.id
        current = self.written[key] if key in self.written else self._records.get(key)
        version = current.version if current else 0
        if put.version not in (None, version):
            raise Refusal(Code.CONFLICT, f"the record is at version {version}", version=version)
        record = None if put.value is None else Record(*key, version + 1, put.value, put.due_at)
        self.written[key] = record
        return record

    def _atomic(self, steps: Sequence[Step]) -> list[Result]:
        """Run the steps on an overlay, and keep it only if none is refused."""
        used_keys: dict[tuple[int, str], bool] = {}
        trial = Transaction(
            self.now,
            ChainMap(self.streams, self._loaded),  # type: ignore[arg-type]  # only read
            ChainMap(self.written, self._records),  # type: ignore[arg-type]  # only read
            ChainMap(used_keys, self._used_keys),
            self._new_id,
        )
        results = [trial._step(step) for step in steps]
        self._used_keys.update(used_keys)
        self.written.update(trial.written)
        for change in trial.changes.values():
            self._note(change)
        return results
