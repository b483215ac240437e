"""The store interface on SQLite.

This process is the only writer, so the streams it has lately written are known from memory. One
connection does every write and checkpoint; reads go through read-only ones.
"""

import asyncio
import itertools
import logging
import shutil
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing
from pathlib import Path
from typing import Final, Self, TypeVar

from trilane_protocol.batches import Batch
from trilane_protocol.limits import MAX_INTEGER
from trilane_protocol.states import Status

from .. import erasing, lineage, segments
from ..checksum import Row
from ..errors import Damaged, StoreError
from ..interface import SEARCH_SPAN, Snapshot, Wanted
from ..model import Attempt, Change, Record, RecordKey, Stamp, Stream, wall_clock
from ..operations import Operation, Outcome
from ..segmented import Place, SegmentedStore
from ..transaction import Needs, Transaction
from . import folder, journal, records, removal, schema, segment_sql, streams
from .committed import Committed
from .database import Database, Statement, naming, page
from .layout import MAX_JOURNAL_BYTES, Layout, Plan
from .lock import Lock
from .readings import Readings
from .records import RecordReader
from .still import StillFile

log = logging.getLogger(__name__)

T = TypeVar("T")

#: Overdue tails sealed alongside a commit, in one step of tidying, and in one step of closing.
_SEALS_PER_COMMIT: Final = 1
_SEALS_PER_TIDY: Final = 4
_SEALS_PER_SCRUB: Final = 32
_SEALS_AT_CLOSE: Final = 2048
#: Free pages given back in one step of tidying, and at most when closing.
_PAGES_PER_TIDY: Final = 64
_PAGES_AT_CLOSE: Final = 4096
#: Streams remembered beyond those with a tail.
_SPARE_STREAMS: Final = 2048


LAST_ID: Final = """
    SELECT coalesce(max(id), 0) FROM (
        SELECT max(id) AS id FROM streams UNION SELECT CAST(seq AS INTEGER) FROM sqlite_sequence
    )
"""


def _intact(rows: Sequence[Row]) -> Iterator[Stream]:
    for row in rows:
        try:
            yield streams.from_row(row)
        except Damaged as error:
            log.error("a stream is left out of a listing: %s", error)


def _latest(stored: Stream, known: dict[str, Stream]) -> Stream:
    latest = known.get(stored.name, stored)
    return latest if latest.epoch is not None and latest.is_newer_than(stored) else stored


class SQLiteStore(SegmentedStore, RecordReader):
    def __init__(
        self,
        resources: AsyncExitStack,
        data: Path,
        lock: Lock,
        file: StillFile,
        committed: Committed,
        reader: Database,
        writer: Database,
        known: dict[str, Stream],
        layout: Layout,
        last_id: int,
        clock: Callable[[], int],
    ) -> None:
        """Use ``open``."""
        SegmentedStore.__init__(self, str(data.absolute()))
        self._reader = Readings(reader)
        resources.push_async_callback(self._reader.close)
        RecordReader.__init__(self, self._reader.query)
        self._committed = committed
        self._resources = resources
        self._lock = lock
        self._file = file
        #: Whoever changes the database holds it.
        self._turn = asyncio.Lock()
        self._writer = writer
        #: The committed state of every stream with a tail or a write under way, and of some more.
        self._known = known
        self._evictions = 0
        self._layout = layout
        self._new_id = itertools.count(last_id + 1).__next__
        self._clock = clock

    @classmethod
    async def open(cls, data: Path, clock: Callable[[], int] = wall_clock) -> Self:
        """Lock a data folder and recover its database. One that is refused is left as it is."""
        path = data / folder.DATABASE
        advice = "; restore a backup into another folder, or use `trilane salvage`"
        try:
            if (mark := data / folder.MOVED).exists():
                raise StoreError(f"{data} was migrated to PostgreSQL; to go back, delete {mark}")
            with naming(path, advice):
                return await cls._open(path, clock)
        except OSError as error:
            raise StoreError(f"cannot use {data} as the data folder: {error.strerror}") from error

    @classmethod
    async def _open(cls, path: Path, clock: Callable[[], int]) -> Self:
        async with AsyncExitStack() as resources:
            lock = resources.enter_context(closing(Lock(path.parent)))
            version = folder.prepare(path, lock)
            file = resources.enter_context(path.open("r+b"))
            # The writer closes last, because the last connection folds the log into the database.
            writers = await resources.enter_async_context(AsyncExitStack())
            if version < len(schema.MIGRATIONS):
                await (await Database.writer(path, schema.upgrade_script(version))).close()
            reader = await Database.reader(path)
            resources.push_async_callback(reader.close)
            try:
                rows = await reader.query(journal.SELECT)
                known, tails = await streams.recover(reader, rows)
                ((last_id,),) = await reader.query(LAST_ID)
                ((commits,),) = await reader.query(folder.LATEST_COMMIT)
            except StoreError as error:
                raise Damaged(str(error)) from error
            writer = await Database.writer(path, "")
            writers.push_async_callback(writer.close)
            folder.secure_log(path)
            layout = Layout(tails, *journal.extent(rows), commits)
            committed = resources.enter_context(closing(Committed(path, clock)))
            parts = (
                lock,
                StillFile(path, file.fileno(), writer),
                committed,
                reader,
                writer,
                known,
                layout,
            )
            store = cls(resources.pop_all(), path.parent, *parts, last_id, clock)
            store.doubtful = shutil.disk_usage(path).free < MAX_JOURNAL_BYTES
            return store

    @property
    def now(self) -> int:
        return self._clock()

    def snapshot(self) -> AbstractAsyncContextManager[Snapshot]:
        return self._file.snapshot()

    async def close(self) -> None:
        await self._turn.acquire()
        try:
            while await self._seal(MAX_INTEGER, _SEALS_AT_CLOSE):
                pass
            await self._writer.shrink(0, _PAGES_AT_CLOSE)
        except StoreError as error:
            log.warning("some housekeeping is left for the next start: %s", error)
        finally:
            await self._resources.aclose()

    # Writing

    async def write(self, operations: Sequence[Operation]) -> list[Outcome]:
        async with self._turn:
            return await self._write(operations)

    async def _write(self, operations: Sequence[Operation]) -> list[Outcome]:
        transaction = await self._begin(needs := Needs(operations))
        if needs.procedures:
            self._committed.known = self._known
            try:
                outcomes = await transaction.run_all(operations, self._committed)
            finally:
                self._committed.finish()
        else:
            outcomes = list(map(transaction.run, operations))
        plan = self._layout.plan(
            self._known, transaction.changes, transaction.now, _SEALS_PER_COMMIT
        )
        if transaction.written:
            plan.last += records.statements(transaction.written)
        await self._commit(plan)
        self._known.update(transaction.streams)
        self._committed.stored(transaction.written)
        self._announce(transaction.changes.values(), transaction.written)
        return outcomes

    async def _commit(self, plan: Plan) -> None:
        if statements := plan.statements():
            await self._writer.transact(statements)
            self._layout.apply(plan)
            self._lock.note(plan.commit)
            if plan.garbage:
                self.untidy.set()

    async def _begin(self, needs: Needs) -> Transaction:
        self._evict()
        known = self._known
        if missing := [(name,) for name in needs.streams.difference(known)]:
            sql = f"{streams.SELECT} WHERE name IN (VALUES {{}})"
            found = list(map(streams.from_row, await self._writer.query_for(sql, missing)))
            known.update({name: Stream(name) for (name,) in missing})
            known.update({stream.name: stream for stream in found})
        loaded: dict[RecordKey, Record | None] = {}
        if needs.records:
            rows = await self._writer.query_for(records.SELECT_BY_KEYS, list(needs.records))
            loaded = {(row[0], row[1]): records.from_row(row) for row in rows}
        used_keys = set()
        if needs.keys:
            rows = await self._writer.query_for(
                "SELECT stream, key FROM (VALUES {}) CROSS JOIN attempts "
                "INDEXED BY attempts_by_key ON stream = column1 AND key = column2",
                [(known[name].id, key) for name, key in needs.keys if known[name].attempts],
            )
            used_keys = {(row[0], row[1]) for row in rows}
        return Transaction(self._clock(), known, loaded, used_keys, self._new_id)

    def _evict(self) -> None:
        tails = self._layout.tails
        if len(self._known) > 2 * len(tails) + _SPARE_STREAMS:
            self._known = {tail.name: self._known[tail.name] for tail in tails.values()}
            self._evictions += 1

    # Housekeeping

    async def _in_turn(self, step: Callable[[], Awaitable[T]]) -> T:
        """It goes on to its end even if its caller is cancelled, or memory would fall behind."""

        async def run() -> T:
            async with self._turn:
                return await step()

        return await asyncio.shield(run())

    async def tidy(self) -> bool:
        return await self._in_turn(self._tidy)

    async def _tidy(self) -> bool:
        self._evict()
        if await self._seal(self._clock(), _SEALS_PER_TIDY):
            return True
        # While the journal is in use, it will soon want again the pages that it has let go.
        spare = MAX_JOURNAL_BYTES // folder.PAGE_BYTES if self._layout.tails else 0
        if more := await self._collect() or await self._writer.shrink(spare, _PAGES_PER_TIDY):
            await self._writer.checkpoint_early()
        return more

    async def _collect(self) -> bool:
        statements = await removal.collect(self._writer)
        await self._commit_with({}, statements)
        return bool(statements)

    async def _commit_with(self, changes: dict[int, Change], statements: list[Statement]) -> None:
        plan = self._layout.plan(self._known, changes, self._clock(), 0)
        plan.last += statements
        await self._commit(plan)

    async def erase(self, name: str, id: int, start: int, stop: int) -> int:
        return await self._in_turn(lambda: self._erase(name, id, start, stop))

    async def _erase(self, name: str, id: int, start: int, stop: int) -> int:
        stream = self._known[name] = await self.stream(name)
        if stream.id != id or stream.is_gone:
            return stop  # It has been deleted, and is garbage.
        if id in self._layout.tails:
            plan = self._layout.plan(self._known, {}, self._clock(), 0)
            plan.seal(Change(stream, stream, []), self._layout.tails[id])
            await self._commit(plan)
        change = erasing.change(stream, start, stop)
        start, now = max(start, lineage.own_from(stream)), self._clock()
        statements, reached = await removal.erase(self._writer, id, start, stop, now)
        await self._commit_with({id: change}, statements)
        self._known[name] = change.stream
        self._announce([change], {})
        return reached

    async def scrub(self) -> None:
        async def step() -> bool:
            if not self._layout.journal_is_new:
                await self._seal(self._clock(), _SEALS_PER_SCRUB)
                return True
            return await self._collect()

        self._layout.renew_journal()
        while await self._in_turn(step):
            pass
        await self._file.scrub(self._turn)

    async def _seal(self, now: int, count: int) -> bool:
        """Seal some of the tails that are overdue at ``now``, and say whether more is due."""
        await self._commit(self._layout.plan(self._known, {}, now, count))
        return not self._layout.is_tidy(now)

    # Reading

    async def stream(self, name: str) -> Stream:
        while name not in self._known:
            evictions = self._evictions
            rows = await self._reader.query(f"{streams.SELECT} WHERE name = ?", (name,))
            # The row is the whole truth only if no write touched the stream meanwhile.
            if name not in self._known and evictions == self._evictions:
                stream = streams.from_row(rows[0]) if rows else Stream(name)
                if not rows or len(self._known) > len(self._layout.tails) + _SPARE_STREAMS // 2:
                    return stream
                self._known[name] = stream
        return self._known[name]

    async def streams(
        self, prefix: str, after: str, limit: int, status: Status | None = None
    ) -> list[Stream]:
        known = self._known  # Eviction replaces the dictionary and leaves this one whole.
        damaged = 0
        while True:
            sql, parameters = page("name", prefix, after, limit + damaged)
            if status:
                sql, parameters = f"status = ? AND {sql}", (status, *parameters)
            sql = f"{streams.SELECT} WHERE epoch IS NOT NULL AND {sql}"
            rows = await self._reader.query(sql, parameters)
            listed = [_latest(stream, known) for stream in _intact(rows)]
            if len(listed) >= limit or len(rows) < limit + damaged:
                return listed[:limit]
            damaged = 2 * (len(rows) - len(listed))

    async def newest(self, wanted: Wanted, below: int, limit: int) -> tuple[list[Stream], int]:
        known = self._known
        edge = await self._reader.query(streams.NTH_NEWEST, (below, SEARCH_SPAN))
        reached = edge[0][0] + 1 if edge else 0
        rows = await self._reader.query(*streams.search(wanted, reached, below, limit))
        reached = rows[-1][streams.ID] if len(rows) == limit else reached
        return [_latest(stream, known) for stream in _intact(rows)], reached

    async def _attempts(self, stream: Stream) -> list[Attempt]:
        rows = await self._reader.query(streams.SELECT_ATTEMPTS, (stream.id, stream.attempts))
        return list(map(streams.attempt_from, rows))

    async def _keeps(self, stream: Stream, offset: int) -> bool:
        sql = "SELECT 1 FROM streams WHERE id = ? AND first_offset <= ? AND epoch IS NOT NULL"
        return bool(await self._reader.query(sql, (stream.id, offset)))

    async def _segments(self, id: int, offset: int, size: int) -> Sequence[Row]:
        return await self._reader.query(segment_sql.SELECT, (id, offset, size))

    async def _read(self, id: int, offset: int, size: int) -> list[Batch]:
        # A tail leaves memory only after its segment is committed, so one of the two has it.
        tail = self._layout.tails.get(id)
        if tail and offset >= tail.offset:
            return [tail.batch()] if offset < tail.offset + tail.count else []
        return await super()._read(id, offset, size)

    async def _stamps(self, id: int, start: int, stop: int) -> tuple[list[Stamp], int]:
        tail = self._layout.tails.get(id)
        if tail and start >= tail.offset:
            stop = min(stop, tail.offset + tail.count)
            return segments.between(bytes(tail.stamps), start, stop) if start < stop else [], stop
        return await super()._stamps(id, start, stop)

    async def offset_keeping(self, stream: Stream, size: int, stop: int) -> int:
        tail = self._layout.tails.get(stream.id)
        size -= len(tail.body) if tail and tail.offset + tail.count <= stop else 0
        return await super().offset_keeping(stream, size, stop)

    async def _keeping(self, place: Place, size: int) -> int | None:
        rows = await self._reader.query(segment_sql.KEEPING, (*place, size))
        return int(rows[0][0]) if rows else None

    async def _size(self, place: Place) -> int:
        return int((await self._reader.query(segment_sql.SIZE, place))[0][0])

    async def ended_ephemeral(self, by: int, limit: int) -> list[Stream]:
        return list(_intact(await self._reader.query(streams.ENDED_EPHEMERAL, (by, limit))))
