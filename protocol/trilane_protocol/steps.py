"""The steps that a commit is made of. On the wire, ``do`` says which."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta

from .batches import pack
from .errors import Code, Refusal
from .fields import json_value, media_type, name, own_name
from .limits import MAX_RECORD_FIELDS
from .shapes import Count, ErrorText, Integer, Seconds, Shape


class _Step(Shape, tag_field="do"):
    @property
    def weight(self) -> int:
        """The bytes of its content."""
        return 0


class Append(_Step, tag="append", dict=True, kw_only=True):
    checks = {"stream": own_name, "content_type": media_type}
    stream: str
    chunks: list[str] = []
    #: Where the stream's head must be.
    offset: Integer | None = None
    content_type: str | None = None
    end: Literal["completed", "failed", "cancelled"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.batches = pack(0, self.chunks)
        self.chunks = []

    @property
    def weight(self) -> int:
        return sum(len(batch.body) for batch in self.batches)


class RecordStep(_Step, kw_only=True):
    checks = {"collection": own_name, "record": name}
    collection: str
    record: str
    #: What it must be at. 0 means absent.
    version: Integer | None = None


def record_value(value: object) -> bytes:
    if type(value) is dict and len(value) > MAX_RECORD_FIELDS:
        raise Refusal(Code.TOO_LARGE, f"a record has at most {MAX_RECORD_FIELDS} top-level fields")
    return json_value(value, "value")


class Put(RecordStep, tag="put", dict=True, kw_only=True):
    value: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self.json = record_value(self.value)

    @property
    def weight(self) -> int:
        return len(self.json)


class Merge(Put, tag="merge"):
    """Its value is a merge patch (RFC 7396)."""


class Remove(RecordStep, tag="delete", kw_only=True):
    pass


class CursorStep(_Step, kw_only=True):
    checks = {"stream": name, "cursor": name}
    stream: str
    cursor: str


class MoveCursor(CursorStep, tag="move-cursor", kw_only=True):
    #: Where it must be. One that was never saved is at 0.
    offset: Integer
    to: Integer
    epoch: Integer | None = None


class FailCursor(CursorStep, tag="fail-cursor", kw_only=True):
    #: Of the chunk that could not be handled.
    offset: Integer
    error: ErrorText = ""


class ResetCursor(CursorStep, tag="reset-cursor", kw_only=True):
    to: Integer | None = None


class Send(_Step, tag="send", dict=True, kw_only=True):
    checks = {"inbox": own_name, "message_id": name}
    inbox: str
    body: Any
    message_id: str | None = None
    max_attempts: Annotated[int, Meta(ge=1, le=1000)] = 5
    repeatable: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.body = json_value(self.body, "body")

    @property
    def weight(self) -> int:
        return len(self.body)


class MessageStep(_Step, kw_only=True):
    checks = {"inbox": own_name}
    inbox: str
    number: Count


class Ack(MessageStep, tag="ack", kw_only=True):
    receipt: Any = UNSET

    def __post_init__(self) -> None:
        super().__post_init__()
        self.receipt = b"" if self.receipt is UNSET else json_value(self.receipt, "receipt")

    @property
    def weight(self) -> int:
        return len(self.receipt)


class Retry(MessageStep, tag="retry", kw_only=True):
    error: ErrorText = ""
    delay: Seconds = 0


class Requeue(MessageStep, tag="requeue", kw_only=True):
    pass


Step = (
    Append
    | Put
    | Merge
    | Remove
    | MoveCursor
    | FailCursor
    | ResetCursor
    | Send
    | Ack
    | Retry
    | Requeue
)
