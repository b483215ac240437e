"""Where a commit's chunks go, journal or segments, and the statements that put them there.

No I/O. ``Layout.plan`` only reads the tails; ``Layout.apply`` moves them once the plan is on disk,
so a failed commit changes nothing in memory.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Final

from msgspec import Struct, field

from trilane_protocol.states import Status

from .. import garbage, segments
from ..checksum import Row, signed
from ..model import Change, Record, Stream
from . import journal, records, segment_sql, streams
from .database import Statement, for_rows
from .journal import ENTRY, Tail

#: A tail is sealed at this size or age, or when its stream ends.
SEAL_BYTES: Final = 32 << 10
SEAL_AFTER_MS: Final = 30_000
#: Each stream's size is up to this much more, so that streams in step do not all seal at once.
_SEAL_SPREAD: Final = 16 << 10
#: Beyond these the oldest tails are sealed early, the quicker the further beyond. That keeps memory
#: and the work of recovery within twice as much, without a burst that would hold up commits.
MAX_JOURNAL_BYTES: Final = 16 << 20
MAX_TAILS: Final = 20_000
#: How much of the journal that is no longer needed is deleted for each seal that is allowed.
_DROP_BYTES: Final = 256 << 10

_DROP_JOURNAL: Final = "DELETE FROM journal WHERE position < ?"
_COUNT_COMMIT: Final = "UPDATE commits SET number = ?"
_DELETES: Final = (
    "DELETE FROM streams WHERE id IN (VALUES {})",
    "DELETE FROM attempts WHERE stream IN (VALUES {})",
)


class Plan(Struct):
    now: int
    #: The number that the commit has, if it turns out to write anything.
    commit: int
    #: What the tails gain, and the ids of the streams that are left with no tail.
    journalled: list[Change] = field(default_factory=list)
    journal_start: int = 0
    journal_bytes: int = 0
    sealed: set[int] = field(default_factory=set)

    garbage: dict[str, Record | None] = field(default_factory=dict)
    deleted: list[Row] = field(default_factory=list)
    stream_rows: list[Row] = field(default_factory=list)
    attempt_rows: list[Row] = field(default_factory=list)
    segment_rows: list[Row] = field(default_factory=list)
    last: list[Statement] = field(default_factory=list)

    def revise(self, change: Change) -> None:
        stream = change.stream
        self.attempt_rows += [signed(*row) for row in change.attempt_rows()]
        if note := garbage.left_by(change):
            self.garbage[note.id] = note
        trimmed = stream.first_offset > change.before.first_offset
        if trimmed or change.stamps or stream.status is not Status.OPEN:
            self.sealed.add(stream.id)

    def seal(self, change: Change, tail: Tail | None) -> None:
        stream = change.stream
        self.sealed.add(stream.id)
        if stream.is_gone:
            self.deleted.append((stream.id,))
            return
        earlier = (tail.batch(), bytes(tail.stamps)) if tail else (None, b"")
        self.segment_rows += segments.of_change(change, self.now, *earlier)
        self.stream_rows.append(streams.to_row(stream, stream.stored_end))

    def statements(self) -> list[Statement]:
        if self.journal_bytes and not (self.stream_rows or self.deleted):
            return self.last
        largest = max([len(row[-1]) for row in self.segment_rows], default=0)
        statements = [
            *(statement for template in _DELETES for statement in for_rows(template, self.deleted)),
            *for_rows(streams.UPSERT, self.stream_rows),
            *for_rows(streams.INSERT_ATTEMPTS, self.attempt_rows),
            *for_rows(segment_sql.INSERT, self.segment_rows, largest),
            *records.statements({garbage.NOTES: self.garbage}),
            *self.last,
        ]
        if statements and not self.journal_bytes:
            statements.append((_COUNT_COMMIT, (self.commit,)))
        return statements


class Layout:
    def __init__(self, tails: dict[int, Tail], start: int, position: int, commits: int) -> None:
        """The journal's rows run from ``start`` up to ``position``."""
        #: The number of the latest commit.
        self.commits = commits
        self._start = start
        #: By stream id, oldest first.
        self.tails = OrderedDict(tails)
        self._position = position
        #: The journal's rows before this are to go as soon as they can.
        self._unwanted = 0

    def renew_journal(self) -> None:
        self._unwanted = self._position

    @property
    def journal_is_new(self) -> bool:
        return self._start >= self._unwanted

    def overdue(self, now: int) -> Iterator[int]:
        """The ids of the streams whose tails should be sealed, oldest first."""
        excess = len(self.tails) - MAX_TAILS
        for index, (stream_id, tail) in enumerate(self.tails.items()):
            if (
                now - tail.since < SEAL_AFTER_MS
                and self._position - tail.position < MAX_JOURNAL_BYTES
                and index >= excess
                and tail.position >= self._unwanted
            ):
                return
            yield stream_id

    def is_tidy(self, now: int) -> bool:
        return not any(self.overdue(now)) and self._start == self._needed_from(set())

    def _needed_from(self, sealed: set[int]) -> int:
        for stream_id, tail in self.tails.items():
            if stream_id not in sealed:
                return tail.position
        return self._position

    def _catching_up(self) -> int:
        """How many more tails to seal in this commit because the journal is too large."""
        count = len(self.tails)
        excess = max((self._position - self._start) / MAX_JOURNAL_BYTES, count / MAX_TAILS) - 1
        return int(max(count, 64) * excess / 8) if excess > 0 else 0

    def plan(
        self, known: Mapping[str, Stream], changes: Mapping[int, Change], now: int, seals: int
    ) -> Plan:
        """Plan the changes, along with sealing up to ``seals`` overdue tails.

        ``known`` has the committed state of every stream with a tail.
        """
        plan, tails = Plan(now, self.commits + 1), self.tails
        seals += self._catching_up()
        overdue = list(islice(self.overdue(now), seals))
        plan.sealed.update(overdue)
        resting = [known[tails[i].name] for i in overdue if i not in changes]
        entries: list[bytes] = []
        for change in chain(changes.values(), [Change(stream, stream, []) for stream in resting]):
            stream, batches = change.stream, change.batches
            tail = tails.get(stream.id)
            size = len(tail.body) if tail else 0
            for batch in batches:
                size += len(batch.body) + 1
            revised = stream.revision != change.before.revision
            if revised:
                plan.revise(change)
            full = size >= SEAL_BYTES and not (
                tail and size < SEAL_BYTES + stream.id * 6151 % _SEAL_SPREAD
            )
            if full or stream.id in plan.sealed:
                plan.seal(change, tail)
                continue
            if batches:
                plan.journalled.append(change)
                for batch in batches:
                    body = batch.body
                    entries += ENTRY.pack(stream.id, batch.offset, batch.count, len(body)), body
            if revised:
                unsealed = (tail.count if tail else 0) + sum(batch.count for batch in batches)
                plan.stream_rows.append(streams.to_row(stream, stream.next_offset - unsealed))
        plan.journal_start = min(self._needed_from(plan.sealed), self._start + seals * _DROP_BYTES)
        if plan.journal_start > self._start:
            plan.last.append((_DROP_JOURNAL, (plan.journal_start,)))
        if entries:
            row = b"".join(entries)
            plan.journal_bytes = len(row)
            plan.last.append(journal.insert(self._position, now, plan.commit, row))
        return plan

    def apply(self, plan: Plan) -> None:
        for stream_id in plan.sealed:
            self.tails.pop(stream_id, None)
        tails, now = self.tails, plan.now
        for change in plan.journalled:
            stream = change.stream
            tail = tails.get(stream.id)
            if tail is None:
                tail = Tail(stream.name, change.batches[0].offset, self._position, now)
                tails[stream.id] = tail
            for batch in change.batches:
                tail.add(batch, now)
        self.commits = plan.commit
        self._start = plan.journal_start
        self._position += plan.journal_bytes
