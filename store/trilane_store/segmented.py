"""Reading from segments, forks' sources included, for any backend that can find its rows."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Final

from trilane_protocol.batches import Batch, merge
from trilane_protocol.limits import MAX_INTEGER

from . import lineage, segments
from .checksum import Row
from .errors import Damaged
from .interface import Store
from .model import Attempt, Stamp, Stream

#: A stream's id, and the offsets after which and up to which its segments end.
Place = tuple[int, int, int]

_STAMPS_BYTES: Final = 32 << 10


def whole(stream: Stream, attempts: list[Attempt]) -> list[Attempt]:
    if len(attempts) != stream.attempts:
        raise Damaged("the row of an attempt is missing")
    return attempts


class SegmentedStore(Store):
    @abstractmethod
    async def _segments(self, id: int, offset: int, size: int) -> Sequence[Row]:
        """From the one that holds an offset until that size is reached, in any order."""

    @abstractmethod
    async def _keeps(self, stream: Stream, offset: int) -> bool:
        """Ask the database: it may show a trim or a deletion that memory has yet to hear of."""

    @abstractmethod
    async def _attempts(self, stream: Stream) -> list[Attempt]: ...

    @abstractmethod
    async def _keeping(self, place: Place, size: int) -> int | None:
        """The end of the latest of those segments that has at least so many bytes after it."""

    @abstractmethod
    async def _size(self, place: Place) -> int: ...

    async def attempts(self, stream: Stream) -> list[Attempt]:
        if stream.attempts <= 1:
            return [Attempt(stream.attempt_offset, stream.incarnation)] * stream.attempts
        found = await self._attempts(stream)
        return whole(stream, found) if found or await self._keeps(stream, MAX_INTEGER) else []

    async def read(self, stream: Stream, offset: int, size: int) -> list[Batch]:
        share = lineage.holder(stream, offset)
        if share and share.erased:
            return [Batch(offset, share.stop - offset, b"")]
        batches = await self._read(share.owner if share else stream.id, offset, size)
        if not batches and offset < stream.next_offset and await self._keeps(stream, offset):
            raise Damaged(f"the segment that holds offset {offset} is missing")
        if share:
            return [one.cut(offset, share.stop) for one in batches if one.offset < share.stop]
        return batches

    async def _read(self, id: int, offset: int, size: int) -> list[Batch]:
        rows = await self._segments(id, offset, size)
        return list(merge(batch for batch, _ in segments.run_from(rows, offset)))

    async def stamps(self, stream: Stream, start: int, stop: int) -> list[Stamp]:
        found: list[Stamp] = []
        while start < stop:
            share = lineage.holder(stream, start)
            end, id = (min(share.stop, stop), share.owner) if share else (stop, stream.id)
            stamps, reached = await self._stamps(id, start, end)
            if not stamps:
                if not (share and share.erased):
                    break
                # A salvage has found the owner without them.
                stamps, reached = [(start, stream.created_at)], end
            found += stamps
            start = reached
        return found

    async def _stamps(self, id: int, start: int, stop: int) -> tuple[list[Stamp], int]:
        """Some from ``start`` on, and how far they reach."""
        found: list[Stamp] = []
        rows = await self._segments(id, start, _STAMPS_BYTES if stop - start > 1 else 1)
        for batch, row in segments.run_from(rows, start):
            if start < stop:
                found += segments.between(segments.stamps_of(row), start, min(batch.end, stop))
                start = min(batch.end, stop)
        return found, start

    async def offset_keeping(self, stream: Stream, size: int, stop: int) -> int:
        parts = [(s.owner, start, s.stop) for start, s in lineage.spans(stream) if not s.erased]
        for id, start, end in [(stream.id, lineage.own_from(stream), stop), *parts[::-1]]:
            place = id, (start := max(start, stream.first_offset)), min(end, stop)
            if (found := await self._keeping(place, size)) is not None:
                return found
            if start == stream.first_offset:
                break
            if (size := size - await self._size(place)) <= 0:
                return start
        return stream.first_offset
