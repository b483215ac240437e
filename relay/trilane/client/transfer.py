"""Streams with their times, as ``export`` and ``import`` need them."""

from collections.abc import AsyncIterator
from contextlib import suppress

from trilane_protocol.fields import Payload

from .calls import Call, Caller
from .errors import Conflict, NotFound


class Transfer(Caller):
    async def read(self, stream: Payload) -> AsyncIterator[Payload]:
        """The pages of a stream as it was listed. The last may go past its head.

        What is trimmed or deleted meanwhile comes as an erased range that is marked ``lost``.
        """
        link, place = self._link(), {"stream": stream["stream"], "epoch": stream["epoch"]}

        def ask(offset: int) -> Call | None:
            more = offset < stream["nextOffset"]
            return Call(link, "read-chunks", offset=offset, **place) if more else None

        call, at = ask(offset := stream["firstOffset"]), stream["createdAt"]
        while call:
            try:
                page = await call.result()
            except (NotFound, Conflict):
                count = await self._kept_from(stream, offset) - offset
                page = {"offset": offset, "erased": count, "lost": True}
                page |= {"times": [[offset, at]], "attempts": []}
            at = page["times"][-1][1]
            call = ask(offset := offset + (page.get("erased") or len(page["chunks"])))
            yield page

    async def _kept_from(self, listed: Payload, lost: int) -> int:
        head: int = listed["nextOffset"]
        with suppress(NotFound):
            if (now := await self.describe(listed["stream"]))["epoch"] == listed["epoch"]:
                return min(max(int(now["firstOffset"]), lost + 1), head)
        return head

    async def describe(self, stream: str) -> Payload:
        return await self._call("describe", stream=stream)

    async def write(self, piece: Payload) -> Payload:
        return await self._call("import", **piece)
