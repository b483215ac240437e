"""What can be asked of a store's commit, beyond the writes that arrive on the wire."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trilane_protocol.requests import Write

if TYPE_CHECKING:
    from .view import View


@dataclass(slots=True)
class PutRecord:
    """Write a record if it is at ``version``: 0 means absent, and None any version."""

    collection: str
    id: str
    #: None deletes the record.
    value: bytes | None
    version: int | None
    due_at: int | None = None


@dataclass(slots=True)
class Procedure:
    """Reads and writes within a commit, of which all take effect or none.

    Procedures run one at a time, so what one has read stays true until its writes are stored.
    """

    #: Raises ``Refusal`` to change nothing. It may be run again, so it must have no other effect.
    run: Callable[[View], Awaitable[Any]]
    #: It keeps its order with other operations on these streams, or with any of these names.
    lines: Sequence[str] = ()
    #: Whether somebody is steering, and must not wait behind bulk.
    urgent: bool = False


Operation = Write | PutRecord | Procedure

#: The stream or record as an operation left it, what a procedure returned, or a ``Refusal``.
Outcome = Any
