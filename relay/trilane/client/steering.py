"""Finding streams and agents, and steering their producers."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Mapping
from typing import Any, Final

from trilane_protocol.commands import DEFAULT_GRACE
from trilane_protocol.fields import Payload
from trilane_protocol.states import Status

from .calls import Caller
from .values import Agent, StreamInfo, Viewer, time_of
from .watch import Watch

_GONE: Final = {"status": Status.ABSENT}


def _state(entry: Payload) -> tuple[object, ...]:
    # One that was abandoned may have come back, and been abandoned again.
    length = entry["nextOffset"] if entry["status"] == Status.ABANDONED else None
    return entry["status"], entry.get("epoch"), entry.get("incarnation"), length


class Steering(Caller):
    async def describe(self, stream: str) -> StreamInfo:
        return StreamInfo.from_wire(await self._call("describe", stream=stream))

    async def streams(
        self, prefix: str = "", *, status: str | None = None, meta: Mapping[str, Any] | None = None
    ) -> AsyncIterator[StreamInfo]:
        """By name, those under ``prefix`` that have this status, and these fields in ``meta``."""
        async for page in self.pages(prefix, status=status, meta=meta):
            for entry in page:
                yield StreamInfo.from_wire(entry)

    def pages(
        self, prefix: str = "", *, status: str | None = None, meta: Mapping[str, Any] | None = None
    ) -> AsyncIterator[list[Payload]]:
        """The same as ``streams``, a page at a time, with entries as they are on the wire."""
        return self._pages(
            "list", "streams", prefix=prefix, status=status, meta=meta and dict(meta)
        )

    async def watch(self, prefix: str = "") -> AsyncIterator[StreamInfo]:
        """Each stream under ``prefix``, then each that is new, or has a new status or attempt."""
        async for entry in Watch(self._link(), "stream", _state, _GONE, prefix=prefix).changes():
            yield StreamInfo.from_wire(entry)

    async def send(
        self, stream: str, text: str, *, id: str | None = None, sender: str | None = None
    ) -> None:
        """Store input for the stream's producer, which gets it even if it is away for now.

        An ``id`` needs a ``sender``, whose later input with that id is dropped.
        """
        await self._input(stream, id, sender, text=text)

    async def resize(self, stream: str, rows: int, columns: int) -> None:
        await self._input(stream, None, None, size=[rows, columns])

    async def _input(self, stream: str, id: str | None, sender: str | None, **body: object) -> None:
        if id is None:  # It needs one, since it is sent again if the connection breaks.
            id, sender = secrets.token_urlsafe(12), sender or "anonymous"
        await self._call("input", stream=stream, messageId=id, sender=sender, **body)

    async def cancel(self, stream: str, *, grace: float = DEFAULT_GRACE, wait: bool = True) -> str:
        """Stop the stream's present attempt. After ``grace`` seconds the server ends it itself.

        Returns its status: unless told not to ``wait``, its ending, which may have come first.
        """
        info = await self.describe(stream)
        attempt = {"incarnation": info.incarnation, "epoch": info.epoch}
        status: str = (await self._call("cancel", stream=stream, grace=grace, **attempt))["status"]
        if wait and status == Status.OPEN:
            changes = Watch(self._link(), "stream", _state, {"status": None}, only=stream).changes()
            async with contextlib.aclosing(changes):
                async for entry in changes:
                    if _state(entry)[:3] != (Status.OPEN, info.epoch, info.incarnation):
                        same = _state(entry)[1:3] == (info.epoch, info.incarnation)
                        return entry["status"] if same else Status.CANCELLED
        return status

    async def agents(self, prefix: str = "") -> AsyncIterator[Agent]:
        """Those that are registered, or whose connection was lost only lately."""
        async for entry in self._entries("list-agents", "agents", prefix=prefix):
            who = entry["instance"], entry["identity"], entry["address"], entry["connected"]
            yield Agent(*who, time_of(entry["lastSeen"]), entry["capability"], entry["streams"])

    async def viewers(self, prefix: str = "") -> AsyncIterator[Viewer]:
        """The subscriptions to the streams under ``prefix``."""
        async for entry in self._entries("list-viewers", "viewers", prefix=prefix):
            yield Viewer(*(entry[field] for field in Viewer._fields))
