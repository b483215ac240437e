"""Taking chunks out of streams: by request, by rule, and for good."""

from collections.abc import AsyncIterator

from .calls import Caller
from .leases import new_token
from .values import Erased, Window


class Removing(Caller):
    async def trim(self, stream: str, before: int) -> int:
        """Stop keeping the chunks before an offset, and return the first that is kept."""
        epoch = (await self._call("describe", stream=stream))["epoch"]
        reply = await self._call("trim", stream=stream, before=before, epoch=epoch)
        return int(reply["firstOffset"])

    async def delete(self, stream: str) -> None:
        """Its name is then free, and its consumers are told of a gap."""
        epoch = (await self._call("describe", stream=stream))["epoch"]
        await self._call("delete", stream=stream, epoch=epoch)

    async def erase(
        self, stream: str, *, reason: str, start: int | None = None, to: int | None = None
    ) -> Erased:
        """Remove the chunks from ``start`` through ``to``, by default all, and keep their offsets.

        Returns once the content is in none of the server's files, or on PostgreSQL in none of its
        rows, unless this is a fork.
        """
        place = {"stream": stream, "from": start, "to": to}
        reply = await self._wait("erase", None, key=new_token(), reason=reason, **place)
        return Erased(range(reply["offset"], reply["offset"] + reply["count"]), reply["keptIn"])


class Retention(Caller):
    """Rolling windows. Of those that cover a stream, the narrowest alone applies."""

    async def set(
        self,
        stream: str | None = None,
        *,
        prefix: str | None = None,
        age: float | None = None,
        bytes: int | None = None,
    ) -> None:
        """Drop chunks older than ``age`` seconds, or beyond the last ``bytes``."""
        await self._call("set-retention", stream=stream, prefix=prefix, age=age, bytes=bytes)

    async def remove(self, stream: str | None = None, *, prefix: str | None = None) -> None:
        await self._call("set-retention", stream=stream, prefix=prefix, remove=True)

    async def list(self, prefix: str = "") -> AsyncIterator[Window]:
        async for entry in self._entries("list-retention", "windows", prefix=prefix):
            yield Window(entry.get("stream"), entry.get("prefix"), entry["age"], entry["bytes"])
