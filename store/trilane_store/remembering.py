"""What procedures read: no other write is under way then, so what was read before still holds."""

from collections.abc import Iterable
from typing import Final

from .model import Record, RecordKey, Written
from .reader import Reader

#: Small records that were lately read or written are remembered, and so is the lack of one.
_REMEMBERED: Final = 10_000
SMALL_BYTES: Final = 600


class Remembering(Reader):
    """Goes ahead of a backend's reader among the bases. It must be told of every write."""

    remembered: dict[RecordKey, Record | None]

    async def record(self, collection: str, id: str) -> Record | None:
        try:
            return self.remembered[collection, id]
        except KeyError:
            record = await super().record(collection, id)  # type: ignore[safe-super]
        self._remember(collection, [(id, record)])
        return record

    async def records(self, collection: str, prefix: str, after: str, limit: int) -> list[Record]:
        found = await super().records(collection, prefix, after, limit)  # type: ignore[safe-super]
        self._remember(collection, [(record.id, record) for record in found])
        return found

    def stored(self, written: Written) -> None:
        for collection, records in written.items():
            self._remember(collection, records.items())

    def _remember(self, collection: str, found: Iterable[tuple[str, Record | None]]) -> None:
        remembered = self.remembered
        for id, record in found:
            if record is None or len(record.value) <= SMALL_BYTES:
                remembered[collection, id] = record
            else:
                remembered.pop((collection, id), None)
        if len(remembered) > _REMEMBERED:
            remembered.clear()
