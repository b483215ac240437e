"""What can be asked of a store's commit, beyond the writes that arrive on the wire."""

from collections.abc import Sequence
from dataclasses import dataclass

from trilane_protocol.errors import Refusal
from trilane_protocol.requests import Write

from .model import Record, Stream


@dataclass(slots=True)
class Trim:
    """Stop keeping the chunks before an offset."""

    stream: str
    before: int


@dataclass(slots=True)
class Delete:
    """Remove a stream. Its name is free again, and gets a new epoch when it is next used."""

    stream: str


@dataclass(slots=True)
class PutRecord:
    """Write a record if it is at ``version``: 0 means absent, and None any version."""

    collection: str
    id: str
    #: JSON, or None to delete the record.
    value: bytes | None
    version: int | None
    due_at: int | None = None


Step = Write | Trim | Delete | PutRecord


@dataclass(slots=True)
class Atomic:
    """Several steps, of which all take effect or none."""

    steps: Sequence[Step]


Operation = Step | Atomic

#: The stream or record as a step left it, or None for a deleted record.
Result = Stream | Record | None
Outcome = Result | list[Result] | Refusal
