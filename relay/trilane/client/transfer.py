"""Streams with their times, as ``export`` and ``import`` need them."""

from collections.abc import AsyncIterator

from trilane_protocol.fields import Payload

from .calls import Call, Caller


class Transfer(Caller):
    async def read(self, stream: Payload) -> AsyncIterator[Payload]:
        """The pages of a stream as it was listed. The last may go past its head."""
        link, place = self._link(), {"stream": stream["stream"], "epoch": stream["epoch"]}

        def ask(offset: int) -> Call | None:
            more = offset < stream["nextOffset"]
            return Call(link, "read-chunks", offset=offset, **place) if more else None

        call = ask(stream["firstOffset"])
        while call:
            page = await call.result()
            call = ask(page["offset"] + (page.get("erased") or len(page["chunks"])))
            yield page

    async def describe(self, stream: str) -> Payload:
        return await self._call("describe", stream=stream)

    async def write(self, piece: Payload) -> Payload:
        return await self._call("import", **piece)
