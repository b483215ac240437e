"""An entry of the log: what one commit did, as other nodes need to hear of it. No I/O."""

from collections.abc import Iterable, MutableMapping
from typing import Final

from msgspec import Struct, msgpack
from msgspec.structs import replace

from trilane_protocol.batches import Batch

from ..model import Attempt, Change, Record, RecordKey, Stream, Written
from ..remembering import SMALL_BYTES

#: Every node reads every entry. More than this of a stream is read only by those that want it.
_INLINE_BYTES: Final = 4 << 10

_Batches = list[tuple[int, int, bytes]]


class _Append(Struct, array_like=True, gc=False):
    name: str
    id: int
    revision: int
    next_offset: int
    seq: int
    updated_at: int
    batches: _Batches


class _Revision(Struct, array_like=True, gc=False):
    before: Stream
    after: Stream
    batches: _Batches
    attempts: tuple[tuple[Attempt, str | None], ...]


class Entry(Struct):
    appends: list[_Append]
    revisions: list[_Revision]
    written: Written
    #: The records whose values were left out.
    large: list[RecordKey]

    def changes(self, known: MutableMapping[str, Stream]) -> list[Change]:
        """Brings ``known`` up to date. It must have each stream that was appended to.

        Such a stream may be ahead of this entry. If by a revision, that one tells all.
        """
        changes = []
        for one in self.appends:
            before = known[one.name]
            if (before.id, before.revision) == (one.id, one.revision):
                after = replace(
                    before, next_offset=one.next_offset, seq=one.seq, updated_at=one.updated_at
                )
                changes.append(Change(before, after, [Batch(*batch) for batch in one.batches]))
        for other in self.revisions:
            batches = [Batch(*batch) for batch in other.batches]
            changes.append(Change(other.before, other.after, batches, other.attempts))
        known.update((change.stream.name, change.stream) for change in changes)
        return changes


_encode: Final = msgpack.Encoder().encode
decode: Final = msgpack.Decoder(Entry).decode


def encode(changes: Iterable[Change], written: Written) -> bytes:
    entry = Entry([], [], {}, [])
    for change in changes:
        stream = change.stream
        batches = [(batch.offset, batch.count, batch.body) for batch in change.batches]
        if sum([len(batch[2]) for batch in batches]) > _INLINE_BYTES:
            batches = []
        if stream.revision == change.before.revision:
            moved = stream.next_offset, stream.seq, stream.updated_at
            entry.appends.append(_Append(stream.name, stream.id, stream.revision, *moved, batches))
        else:
            entry.revisions.append(_Revision(change.before, stream, batches, change.attempts))
    for collection, records in written.items():
        told: dict[str, Record | None] = entry.written.setdefault(collection, dict(records))
        for id, record in records.items():
            if record and len(record.value) > SMALL_BYTES:
                told[id] = record._replace(value=b"")
                entry.large.append((collection, id))
    return _encode(entry)
