"""Asking a person, and answering."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import NamedTuple, Self

from trilane_protocol.errors import Code
from trilane_protocol.fields import Payload
from trilane_protocol.states import DecisionStatus

from .calls import Caller
from .errors import NotFound, Refused
from .leases import new_token
from .values import time_of
from .watch import Watch


class Decision(NamedTuple):
    id: str
    #: ``pending``, or how its outcome came about: ``answered``, ``defaulted``, ``expired`` or
    #: ``cancelled``.
    status: str
    #: The answer or the default, once one of them stands.
    choice: str | None
    title: str
    subject: str | None
    choices: list[str]
    default: str | None
    deadline: datetime | None
    asked_at: datetime
    asked_by: str
    decided_at: datetime | None
    decided_by: str | None
    note: str | None

    @classmethod
    def from_wire(cls, entry: Payload) -> Self:
        deadline, decided_at = entry["deadline"], entry.get("decidedAt")
        return cls(
            entry["decision"],
            entry["status"],
            entry.get("choice"),
            entry["title"],
            entry["subject"],
            entry["choices"],
            entry["default"],
            deadline and time_of(deadline),
            time_of(entry["askedAt"]),
            entry["askedBy"],
            decided_at and time_of(decided_at),
            entry.get("decidedBy"),
            entry.get("note"),
        )


class Answer(NamedTuple):
    """An attempt at settling a decision. One at cancelling it has no choice."""

    at: datetime
    by: str
    choice: str | None
    note: str | None
    #: ``won``, ``late`` or ``invalid``.
    result: str


class Decisions(Caller):
    async def ask(
        self,
        title: str,
        choices: Sequence[str],
        *,
        id: str | None = None,
        subject: str | None = None,
        timeout: float | None = None,
        default: str | None = None,
        wait: float | None = 0,
    ) -> Decision:
        """Ask, and say how it stands after up to ``wait`` seconds, or with None once it is settled.

        The same ``id`` and content give the same decision, whose ``timeout`` runs from the first.
        """
        try:
            reply = await self._wait(
                "ask",
                wait,
                decision=f"ask/{new_token()[:12]}" if id is None else id,
                title=title,
                subject=subject,
                choices=choices if isinstance(choices, str) else list(choices),
                timeout=timeout,
                default=default,
            )
        except Refused as refused:
            if id is None and refused.code == Code.FORBIDDEN:
                refused.args = (f"{refused}; give an id under the token's prefix",)
            raise
        return Decision.from_wire(reply)

    async def get(self, id: str, *, wait: float | None = 0) -> Decision:
        return Decision.from_wire(await self._wait("get-decision", wait, decision=id))

    async def answer(self, id: str, choice: str, *, note: str | None = None) -> Decision:
        """Raises ``Conflict`` if it is settled, with what stands in ``details["outcome"]``."""
        fields = {"decision": id, "key": new_token(), "choice": choice, "note": note}
        return Decision.from_wire(await self._call("answer", **fields))

    async def cancel(self, id: str, *, note: str | None = None) -> Decision:
        """Settle it with no choice, whatever its default. Raises as ``answer`` does."""
        reply = await self._call("cancel-decision", decision=id, key=new_token(), note=note)
        return Decision.from_wire(reply)

    async def delete(self, id: str) -> None:
        """One that is settled, with its answers. Its id can then be asked anew."""
        await self._call("delete-decision", decision=id)

    async def answers(self, id: str) -> AsyncIterator[Answer]:
        async for entry in self._entries("list-answers", "answers", decision=id):
            rest = (entry[key] for key in Answer._fields[1:])
            yield Answer(time_of(entry["at"]), *rest)

    async def list(self, prefix: str = "", *, all: bool = False) -> AsyncIterator[Decision]:
        """Those that are pending, or ``all``, by id."""
        async for entry in self._entries("list-decisions", "decisions", prefix=prefix, all=all):
            yield Decision.from_wire(entry)

    async def watch(self, prefix: str = "") -> AsyncIterator[Decision]:
        """Each that is pending, now or later, and each of those again once it is settled."""

        def is_pending(entry: Payload) -> bool:
            return bool(entry["status"] == DecisionStatus.PENDING)

        fields = {"prefix": prefix, "decisions": True}
        watch = Watch(self._link(), "decision", is_pending, {"status": None}, **fields)
        async for entry in watch.changes():
            try:
                # One that was settled during a break is only known to be pending no longer.
                yield (
                    Decision.from_wire(entry)
                    if "title" in entry
                    else await self.get(entry["decision"])
                )
            except NotFound:
                continue
