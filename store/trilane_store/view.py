"""What a procedure sees: the store, with the commit's earlier writes and its own on top."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Final

from trilane_protocol.batches import Batch

from .model import Change, Record, Stamp, Stream, Written
from .reader import Reader

if TYPE_CHECKING:
    from .transaction import Transaction

_BY_ID: Final = attrgetter("id")
_BY_RANK: Final = attrgetter("due_at", "id")
#: Of the records that a listing reads in case they are those that have been written since.
_MOST_AHEAD: Final = 128


class View(Reader):
    def __init__(self, transaction: Transaction, stored: Reader) -> None:
        #: Its own writes, which the transaction takes over unless it is refused.
        self.changes: list[Change] = []
        self.written: Written = {}
        #: For a procedure to count what it has done, and so bound that.
        self.work = 0
        #: And for what all the procedures of the commit count together.
        self.tallies = transaction.tallies
        self._streams: dict[str, Stream] = {}
        self._transaction = transaction
        self._stored = stored

    @property
    def now(self) -> int:
        return self._transaction.now

    async def stream(self, name: str) -> Stream:
        found = self._streams.get(name) or self._transaction.streams.get(name)
        return found or await self._stored.stream(name)

    def move(
        self,
        before: Stream,
        after: Stream,
        batches: Sequence[Batch] = (),
        stamps: Sequence[Stamp] = (),
    ) -> Stream:
        """Write what one of the rules made of a stream. ``stamps`` date the batches, in order."""
        if after is before:
            return after
        change = self._transaction.change(before, after, batches)
        if stamps:
            change.stamps = (*stamps, (after.next_offset, self.now))
        self.changes.append(change)
        self._streams[after.name] = change.stream
        return change.stream

    def put(
        self, collection: str, id: str, value: bytes, due_at: int | None = None, version: int = 1
    ) -> None:
        self.written.setdefault(collection, {})[id] = Record(collection, id, version, value, due_at)

    def delete(self, collection: str, id: str) -> None:
        self.written.setdefault(collection, {})[id] = None

    async def record(self, collection: str, id: str) -> Record | None:
        for layer in (self.written, self._transaction.written):
            if collection in layer and id in layer[collection]:
                return layer[collection][id]
        return await self._stored.record(collection, id)

    def _pending(self, collection: str, prefix: str, after: str | None) -> dict[str, Record | None]:
        return {
            id: record
            for layer in (self._transaction.written, self.written)
            for id, record in layer.get(collection, {}).items()
            if id.startswith(prefix) and (after is None or id > after)
        }

    async def _first(
        self, place: tuple[str, str, str | None], limit: int, pending: dict[str, Record | None]
    ) -> list[Record]:
        """Of the stored records that have not been written since: after an id, or else by rank.

        Workers that share a commit all ask the same, and each must look past what the others took.
        """
        collection, prefix, after = place
        asked, stored = self._transaction.listed.get(place, (0, []))
        while (
            len(found := [r for r in stored if r.id not in pending]) < limit
            and len(stored) == asked
        ):
            # An eighth more, so that the next to ask is likely to find enough.
            ahead = min(len(pending) * 9 // 8, _MOST_AHEAD)
            asked = max(3 * asked, limit + max(ahead, len(stored) - len(found)))
            stored = await (
                self._stored.earliest(collection, prefix, asked)
                if after is None
                else self._stored.records(collection, prefix, after, asked)
            )
            self._transaction.listed[place] = asked, stored
        return found

    async def records(self, collection: str, prefix: str, after: str, limit: int) -> list[Record]:
        pending = self._pending(collection, prefix, after)
        found = await self._first((collection, prefix, after), limit, pending)
        if not pending:
            return found[:limit]
        found += [record for record in pending.values() if record]
        return sorted(found, key=_BY_ID)[:limit]

    async def earliest(self, collection: str, prefix: str, limit: int) -> list[Record]:
        pending = self._pending(collection, prefix, None)
        found = await self._first((collection, prefix, None), limit, pending)
        found += [record for record in pending.values() if record and record.due_at is not None]
        return sorted(found, key=_BY_RANK)[:limit]
