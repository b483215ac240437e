"""One step of an erasure: which segments go, and what takes their place."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Final

from trilane_protocol.batches import Batch

from . import lineage, segments
from .checksum import Row
from .errors import Damaged
from .model import Change, Stream

_STEP_BYTES: Final = 512 << 10

#: Gives the whole row of a segment, by whatever key its backend has for it.
Read = Callable[[int], Awaitable[Row]]


def change(stream: Stream, start: int, stop: int) -> Change:
    inherited = lineage.without(stream, start, stop)
    return Change(stream, stream.revised(erasures=stream.erasures + 1, inherited=inherited), [])


async def step(
    candidates: Iterable[Row], read: Read, id: int, start: int, stop: int, now: int
) -> tuple[list[int], list[Row], int]:
    """The keys to delete, the rows to insert, and the offset that this gets to.

    A candidate is a key, a size, a start and an end. They are in order, from the segment that
    holds ``start``, or from an erased range that ends there and can be extended.
    """
    taken, room = [], _STEP_BYTES
    for row in candidates:
        if row[2] >= stop or room <= 0:
            break
        taken.append(row)
        room -= row[1]
    if not taken or taken[-1][3] <= start:
        return [], [], stop
    low, high = taken[0][2], taken[-1][3]
    rows: list[Row] = []
    # A damaged segment goes whole: it cannot be cut, and none of it would ever be served.
    if taken[0][1] and low < start:
        with suppress(Damaged):
            rows += await _part(read, taken[0][0], id, low, start)
            low = start
    if taken[-1][1] and high > stop:
        with suppress(Damaged):
            rows += await _part(read, taken[-1][0], id, stop, high)
            high = stop
    # The range keeps the time of its last chunk, by which retention finds its place.
    with suppress(Damaged):
        last = await read(taken[-1][0])
        segments.to_batch(last)
        ((_, now),) = segments.between(segments.stamps_of(last), high - 1, high)
    rows += segments.to_rows(id, [Batch(low, high - low, b"")], segments.STAMP.pack(low, now))
    return [row[0] for row in taken], rows, min(high, stop)


async def _part(read: Read, key: int, id: int, start: int, stop: int) -> list[Row]:
    row = await read(key)
    batch = segments.to_batch(row).cut(start, stop)
    return list(segments.to_rows(id, [batch], segments.stamps_of(row)))
