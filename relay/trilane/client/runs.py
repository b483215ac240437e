"""What the server says of runs, tasks and attempts."""

from datetime import datetime
from typing import Any, NamedTuple, Self

from trilane_protocol.fields import Payload

from .values import time_of


class Run(NamedTuple):
    name: str
    #: ``running``, ``paused``, ``cancelling`` or ``undoing``, and once it is over ``succeeded``,
    #: ``failed`` or ``cancelled``.
    status: str
    total: int
    #: How many tasks have each status.
    counts: dict[str, int]
    submitted_at: datetime
    submitted_by: str
    ended_at: datetime | None

    @classmethod
    def from_wire(cls, entry: Payload) -> Self:
        head = entry["run"], entry["status"], entry["total"], entry["counts"]
        ended_at = entry["endedAt"] and time_of(entry["endedAt"])
        return cls(*head, time_of(entry["submittedAt"]), entry["submittedBy"], ended_at)


class Submitted(NamedTuple):
    run: Run
    added: int
    #: How many of the tasks it had already.
    reused: int


class Attempt(NamedTuple):
    number: int
    #: ``running``; ``succeeded`` or ``failed`` if its worker said so; or else ``lost``.
    outcome: str
    exit_code: int | None
    error: str | None
    artifacts: dict[str, Any]
    identity: str
    holder: str | None
    #: Of its output stream.
    incarnation: int
    started_at: datetime
    ended_at: datetime | None
    #: If it left its task in doubt.
    settled_as: str | None
    settled_by: str | None

    @classmethod
    def from_wire(cls, entry: Payload) -> Self:
        return cls(
            entry["attempt"],
            entry["outcome"],
            entry["exitCode"],
            entry["error"],
            entry["artifacts"],
            entry["identity"],
            entry["holder"],
            entry["incarnation"],
            time_of(entry["startedAt"]),
            entry["endedAt"] and time_of(entry["endedAt"]),
            entry["settledAs"],
            entry["settledBy"],
        )


class TaskInfo(NamedTuple):
    id: str
    status: str
    #: How many have begun. The next three are of the latest.
    attempts: int
    exit_code: int | None
    error: str | None
    artifacts: dict[str, Any]
    #: The status of its undo, once that is due.
    undo: str | None

    @classmethod
    def from_wire(cls, entry: Payload) -> Self:
        last = entry["last"] or {}
        outcome = last.get("exitCode"), last.get("error"), last.get("artifacts", {})
        return cls(
            entry["task"], entry["status"], last.get("attempt", 0), *outcome, entry.get("undo")
        )
