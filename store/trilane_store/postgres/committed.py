"""What a node remembers as of its place in the log, and what its commits read under the lock."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Final

from ..model import Record, RecordKey, Stream, stream_of
from ..remembering import Remembering
from ..transaction import Needs
from .rows import RECORDS_BY_KEYS, STREAMS, Query, RecordReader, key_of, record_of

_MOST_STREAMS: Final = 20_000
_USED_KEYS: Final = """SELECT id, wanted FROM unnest($1::bigint[], $2::text[]) u (id, wanted),
    LATERAL (SELECT FROM attempts WHERE stream = id AND key = wanted LIMIT 1) found"""


class Committed(Remembering, RecordReader):
    def __init__(self, clock: Callable[[], int]) -> None:
        self.remembered = {}
        self.known: dict[str, Stream] = {}
        self._clock = clock

    @property
    def now(self) -> int:
        return self._clock()

    def evict(self) -> None:
        if len(self.known) > _MOST_STREAMS:
            self.known = dict(islice(self.known.items(), _MOST_STREAMS // 2, None))

    async def fetch(self, names: Iterable[str], query: Query) -> dict[str, Stream]:
        """Those that are not known."""
        missing = {name: Stream(name) for name in names if name not in self.known}
        rows = await query(f"{STREAMS} WHERE name = ANY($1)", list(missing)) if missing else ()
        return missing | {row[0]: stream_of(row) for row in rows}

    async def stream(self, name: str) -> Stream:
        self.known |= await self.fetch([name], self._query)
        return self.known[name]

    async def load(
        self, needs: Needs, query: Query
    ) -> tuple[dict[RecordKey, Record | None], set[tuple[int, str]]]:
        """Begin a commit. Returns its records, and which of its keys were used before."""
        self._query = query
        self.evict()
        self.known |= await self.fetch(needs.streams, query)
        records: dict[RecordKey, Record | None] = {}
        if keys := [(collection, key_of(id)) for collection, id in needs.records]:
            found = map(record_of, await query(RECORDS_BY_KEYS, *zip(*keys, strict=True)))
            records = {(record.collection, record.id): record for record in found}
        known = self.known
        opening = [(known[name].id, key) for name, key in needs.keys if known[name].attempts]
        used = await query(_USED_KEYS, *zip(*opening, strict=True)) if opening else ()
        return records, {(row[0], row[1]) for row in used}
