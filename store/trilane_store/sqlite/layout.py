"""Where a commit's chunks go, journal or segments, and the statements that put them there.

No I/O. ``Layout.plan`` only reads the tails; ``Layout.apply`` moves them once the plan is on disk,
so a failed commit changes nothing in memory.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Final

from trilane_protocol.batches import Batch
from trilane_protocol.states import Status

from ..model import Change, Stream
from . import journal, segments, streams
from .database import Row, Statement, for_rows
from .journal import ENTRY, Tail

#: A tail is sealed at this size or age, or when its stream ends.
SEAL_BYTES: Final = 32 << 10
SEAL_AFTER_MS: Final = 30_000
#: The oldest tails are sealed early beyond these, which bounds memory and recovery time.
MAX_JOURNAL_BYTES: Final = 24 << 20
MAX_TAILS: Final = 20_000


@dataclass(slots=True)
class Plan:
    now: int
    statements: list[Statement] = field(default_factory=list)
    journalled: list[tuple[Stream, list[Batch]]] = field(default_factory=list)
    journal_bytes: int = 0
    #: The ids of streams that are left with no tail.
    sealed: set[int] = field(default_factory=set)


class Layout:
    def __init__(self, tails: dict[int, Tail], position: int) -> None:
        #: By stream id, oldest first.
        self.tails = OrderedDict(tails)
        self._position = position

    def overdue(self, now: int) -> Iterator[int]:
        """The ids of the streams whose tails should be sealed, oldest first."""
        excess = len(self.tails) - MAX_TAILS
        for index, (stream_id, tail) in enumerate(self.tails.items()):
            if (
                now - tail.since < SEAL_AFTER_MS
                and self._position - tail.position < MAX_JOURNAL_BYTES
                and index >= excess
            ):
                return
            yield stream_id

    def plan(
        self, before: Mapping[str, Stream], changes: Sequence[Change], now: int, seals: int
    ) -> Plan:
        """Plan the changes, along with sealing up to ``seals`` overdue tails.

        ``before`` has the committed state of every stream that changes or has a tail.
        """
        plan = Plan(now)
        latest: dict[int, Stream] = {}
        added: dict[int, list[Batch]] = {}
        attempts: list[Row] = []
        for change in changes:
            stream = latest[change.stream.id] = change.stream
            added.setdefault(stream.id, []).extend(change.batches)
            if change.attempt:
                attempts.append((stream.id, stream.attempts, *change.attempt, stream.key))
        # Sealing keeps pace with the streams that may be starting a tail.
        seals += sum([stream_id not in self.tails for stream_id in latest])
        for stream_id in islice(self.overdue(now), seals):
            plan.sealed.add(stream_id)
            latest.setdefault(stream_id, before[self.tails[stream_id].name])

        entries: list[bytes] = []
        segment_rows: list[Row] = []
        stream_rows: list[Row] = []
        trims: list[Statement] = []
        deleted: set[int] = set()
        for stream_id, stream in latest.items():
            batches = added.get(stream_id, [])
            tail = self.tails.get(stream_id)
            size = len(tail.body) if tail else 0
            for batch in batches:
                size += len(batch.body) + 1
            seal = size >= SEAL_BYTES or stream_id in plan.sealed
            old = before[stream.name]
            revised = stream.revision != old.revision or stream_id != old.id
            if revised:
                if stream.status is Status.ABSENT:
                    deleted.add(stream_id)
                    continue
                if stream.first_offset > (old.first_offset if stream_id == old.id else 0):
                    trims.append((_TRIM, (stream_id, stream.first_offset)))
                    seal = True
                seal = seal or stream.status is not Status.OPEN
            if seal:
                plan.sealed.add(stream_id)
                segment_rows += _seal(stream_id, tail, batches, now)
                stream_rows.append((*stream, stream.next_offset))
                continue
            if batches:
                plan.journalled.append((stream, batches))
                for batch in batches:
                    entries.append(
                        ENTRY.pack(stream_id, batch.offset, batch.count, len(batch.body))
                    )
                    entries.append(batch.body)
            if revised:
                unsealed = (tail.count if tail else 0) + sum(batch.count for batch in batches)
                stream_rows.append((*stream, stream.next_offset - unsealed))

        statements = plan.statements
        if deleted:
            plan.sealed |= deleted
            attempts = [row for row in attempts if row[0] not in deleted]
            for template in _DELETES:
                statements += for_rows(template, [(stream_id,) for stream_id in deleted])
        if stream_rows:
            statements += for_rows(streams.UPSERT, stream_rows)
            statements += for_rows("INSERT INTO attempts VALUES {}", attempts)
            largest = max([len(row[-1]) for row in segment_rows], default=1)
            statements += for_rows(segments.INSERT, segment_rows, largest)
            statements += trims
        if plan.sealed and next(iter(self.tails), None) in plan.sealed:
            kept = (tail.position for i, tail in self.tails.items() if i not in plan.sealed)
            statements.append((_DROP_JOURNAL, (next(kept, self._position),)))
        if entries:
            row = b"".join(entries)
            plan.journal_bytes = len(row)
            statements.append(journal.insert(self._position, now, row))
        return plan

    def apply(self, plan: Plan) -> None:
        for stream_id in plan.sealed:
            self.tails.pop(stream_id, None)
        for stream, batches in plan.journalled:
            tail = self.tails.get(stream.id)
            if tail is None:
                tail = Tail(stream.name, batches[0].offset, self._position, plan.now)
                self.tails[stream.id] = tail
            for batch in batches:
                tail.add(batch, plan.now)
        self._position += plan.journal_bytes


_TRIM: Final = "DELETE FROM segments WHERE stream = ? AND end_offset <= ?"
_DROP_JOURNAL: Final = "DELETE FROM journal WHERE position < ?"
_DELETES: Final = (
    "DELETE FROM streams WHERE id IN (VALUES {})",
    "DELETE FROM attempts WHERE stream IN (VALUES {})",
    "DELETE FROM segments WHERE stream IN (VALUES {})",
)


def _seal(stream_id: int, tail: Tail | None, batches: list[Batch], now: int) -> Iterator[Row]:
    stamps = segments.STAMP.pack(batches[0].offset, now) if batches else b""
    if tail:
        return segments.to_rows(stream_id, [tail.batch(), *batches], bytes(tail.stamps) + stamps)
    return segments.to_rows(stream_id, batches, stamps)
