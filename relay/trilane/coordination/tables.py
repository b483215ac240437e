"""Collections of the server's own records, each of one shape."""

from typing import Final, Generic, TypeVar

from msgspec import msgpack

from trilane_store.model import Record
from trilane_store.reader import Reader
from trilane_store.view import View

T = TypeVar("T")

_encode: Final = msgpack.Encoder().encode
_WEEK_MS: Final = 7 * 24 * 3600 * 1000
_MINUTE_MS: Final = 60_000


def after_a_week(now: int) -> int:
    """On a whole minute, so that what is forgotten goes in few commits."""
    return now + _WEEK_MS + -now % _MINUTE_MS


def milliseconds(seconds: float) -> int:
    return round(1000 * seconds)


class Table(Generic[T]):
    def __init__(self, name: str, kind: type[T]) -> None:
        self.name = name
        self._decode = msgpack.Decoder(kind).decode

    def value(self, record: Record) -> T:
        return self._decode(record.value)

    async def get(self, reader: Reader, id: str) -> T | None:
        record = await reader.record(self.name, id)
        return self._decode(record.value) if record else None

    def put(self, view: View, id: str, value: T, due_at: int | None = None) -> None:
        view.put(self.name, id, _encode(value), due_at)

    def delete(self, view: View, id: str) -> None:
        view.delete(self.name, id)


async def forget(view: View, record: Record) -> None:
    view.delete(record.collection, record.id)
