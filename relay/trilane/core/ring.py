"""The replay ring: a stream's latest batches, in memory, at contiguous offsets."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import Final

from trilane_protocol.batches import Batch, merge
from trilane_protocol.limits import MAX_BATCH_BYTES

#: What a batch costs in memory beside its body.
OVERHEAD: Final = 140

_OFFSET: Final = attrgetter("offset")


def take(batches: Sequence[Batch], offset: int, stop: int) -> Batch | None:
    """From contiguous batches, as many chunks from ``offset`` up to ``stop`` as make one batch."""
    if not batches:
        return None
    last = batches[-1]
    if offset == last.offset and offset + last.count <= stop:  # A consumer that keeps up.
        return last
    if not batches[0].offset <= offset < last.end:
        return None
    start = end = bisect_right(batches, offset, key=_OFFSET) - 1
    size = 0
    while end < len(batches) and batches[end].offset < stop:
        size += len(batches[end].body) + 1
        if size > MAX_BATCH_BYTES and end > start:
            break
        end += 1
    run = [batches[start].cut(offset, stop), *batches[start + 1 : end]]
    if len(run) == 1:
        return run[0]
    run[-1] = run[-1].cut(offset, stop)
    return next(merge(run))


class Ring:
    """Its owner bounds it, by watching ``size`` and calling ``shrink``."""

    __slots__ = ("_end", "batches", "size")

    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self.size = self._end = 0

    def append(self, batch: Batch) -> int:
        """Return by how much the ring grew. A batch that does not follow on starts it afresh."""
        freed = 0 if batch.offset == self._end else self.shrink(0)
        size = len(batch.body) + OVERHEAD
        self.batches.append(batch)
        self.size += size
        self._end = batch.offset + batch.count
        return size - freed

    def shrink(self, size: int) -> int:
        """Drop the oldest batches until at most ``size`` bytes are left. Return the bytes freed."""
        freed = dropped = 0
        while self.size - freed > size:
            freed += len(self.batches[dropped].body) + OVERHEAD
            dropped += 1
        del self.batches[:dropped]
        self.size -= freed
        return freed
