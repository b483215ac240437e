"""The batch: consecutive chunks, serialised once for the disk, the ring and every consumer."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from . import jsontext
from .errors import Code, Refusal
from .limits import MAX_BATCH_BYTES, MAX_CHUNK_BYTES


class Batch(Struct, eq=False, gc=False):
    """Never changed once made, and no larger than ``MAX_BATCH_BYTES`` unless it is one chunk."""

    #: The number of the first chunk: its offset once stored, its producer's seq before that.
    offset: int
    count: int
    #: The chunks as a JSON array without its brackets. Empty if they were erased.
    body: bytes

    def __repr__(self) -> str:
        return f"<Batch of {self.count} from {self.offset}>"  # Chunks stay out of logs.

    @property
    def end(self) -> int:
        return self.offset + self.count

    def chunks(self) -> Sequence[str]:
        return _parse(self.body) if self.count == 1 else _parse_recent(self.body)

    def cut(self, start: int, stop: int) -> "Batch":
        """The chunks numbered from ``start`` up to ``stop``, which must overlap this batch."""
        skip = max(start - self.offset, 0)
        if not skip and stop >= self.end:
            return self
        if not self.body:
            return Batch(self.offset + skip, min(stop, self.end) - self.offset - skip, b"")
        kept = self.chunks()[skip : stop - self.offset]
        return Batch(self.offset + skip, len(kept), jsontext.dumps(kept)[1:-1])


def _parse(body: bytes) -> Sequence[str]:
    chunks: list[str] = jsontext.loads(b"[%b]" % body)
    return chunks


# A consumer that grants credit in small steps cuts the same batch again and again.
_parse_recent = lru_cache(maxsize=8)(_parse)


def fits(chunk: str) -> bool:
    """Whether a chunk is within the limit, counted in UTF-8 with three bytes to a surrogate."""
    return len(chunk) <= MAX_CHUNK_BYTES // 4 or (
        len(chunk) <= MAX_CHUNK_BYTES
        and len(chunk.encode("utf-8", "surrogatepass")) <= MAX_CHUNK_BYTES
    )


def pack(offset: int, chunks: list[str]) -> list[Batch]:
    """Serialise chunks into batches, or raise ``Refusal`` if one of them is too large."""
    count = len(chunks)
    if not count:
        return []
    # What is plainly too much is split before it is serialised, with some room for escapes.
    if count > 1 and (length := sum(map(len, chunks))) > MAX_BATCH_BYTES:
        return _pack_in_parts(offset, chunks, length + length // 4)
    array = jsontext.dumps(chunks)
    if len(array) - 2 > MAX_BATCH_BYTES:
        if count > 1:
            return _pack_in_parts(offset, chunks, len(array))
        if len(array) > MAX_CHUNK_BYTES and not fits(chunks[0]):
            raise Refusal(Code.TOO_LARGE, f"a chunk is at most {MAX_CHUNK_BYTES} bytes; split it")
    return [Batch(offset, count, array[1:-1])]


def _pack_in_parts(offset: int, chunks: list[str], size: int) -> list[Batch]:
    step = max(len(chunks) // (size // MAX_BATCH_BYTES + 1), 1)
    starts = range(0, len(chunks), step)
    return [batch for at in starts for batch in pack(offset + at, chunks[at : at + step])]


def merge(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join consecutive batches into as few as the size limit allows, without opening them."""
    run: list[Batch] = []
    size = 0
    for batch in batches:
        if run and (size + len(batch.body) > MAX_BATCH_BYTES or not (batch.body and run[0].body)):
            yield _join(run)
            run, size = [], 0
        run.append(batch)
        size += len(batch.body) + 1
    if run:
        yield _join(run)


def _join(run: list[Batch]) -> Batch:
    first = run[0]
    if len(run) == 1:
        return first
    return Batch(first.offset, run[-1].end - first.offset, b",".join([b.body for b in run]))
