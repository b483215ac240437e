"""A named position in a stream, kept as a record."""

from typing import Final, NamedTuple, Self

from trilane_protocol import jsontext
from trilane_protocol.errors import Code, Refusal

from .model import Record, RecordKey

CURSORS: Final = "cursors"


def cursor_key(stream: str, cursor: str) -> RecordKey:
    """Neither name can hold a newline."""
    return CURSORS, f"{stream}\n{cursor}"


class Cursor(NamedTuple):
    """The defaults describe one that was never saved."""

    offset: int = 0
    epoch: int | None = None
    #: The offset of a chunk that its projection could not handle, and why.
    failed_at: int | None = None
    error: str | None = None

    @classmethod
    def of(cls, record: Record | None) -> Self:
        return cls(**jsontext.loads(record.value)) if record else cls()

    @property
    def value(self) -> bytes:
        return jsontext.dumps({key: v for key, v in self._asdict().items() if v is not None})

    def check_not_failed(self) -> None:
        if self.failed_at is not None:
            message = f"the cursor has failed at offset {self.failed_at}; reset it to go on"
            raise Refusal(Code.CONFLICT, message, offset=self.offset, failedAt=self.failed_at)
