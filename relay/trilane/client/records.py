"""Records, and cursors."""

from collections.abc import AsyncIterator, Mapping
from operator import itemgetter
from typing import Any

from .commits import Commit, Committing
from .values import Cursor, Record
from .watch import Watch


class Records(Committing):
    """JSON values by collection and id. Writes take a ``version`` as ``Commit``'s do."""

    async def get(self, collection: str, id: str) -> Record:
        """One that does not exist has version 0."""
        return Record.from_wire(await self._call("get-record", collection=collection, record=id))

    async def put(self, collection: str, id: str, value: Any, *, version: int | None = None) -> int:
        """Return its new version."""
        return await self._version(Commit().put(collection, id, value, version=version))

    async def merge(
        self, collection: str, id: str, patch: Any, *, version: int | None = None
    ) -> int:
        return await self._version(Commit().merge(collection, id, patch, version=version))

    async def delete(self, collection: str, id: str, *, version: int | None = None) -> None:
        await self._commit(Commit().delete(collection, id, version=version))

    async def _version(self, commit: Commit) -> int:
        return int((await self._commit(commit)).results[0]["version"])

    async def list(
        self,
        collection: str,
        prefix: str = "",
        *,
        where: Mapping[str, Any] | None = None,
        after: str | None = None,
    ) -> AsyncIterator[Record]:
        """By id, those whose top-level fields have the values in ``where``.

        Its first field is looked up in an index, so put the rarest first.
        """
        place = {"collection": collection, "prefix": prefix, "after": after}
        async for entry in self._entries(
            "list-records", "records", where=where and dict(where), **place
        ):
            yield Record.from_wire(entry)

    async def watch(self, collection: str, prefix: str = "") -> AsyncIterator[Record]:
        """Each record, then the latest state of each that changes. Version 0 means deleted."""
        place = {"collection": collection, "prefix": prefix}
        watch = Watch(self._link(), "record", itemgetter("version"), {"version": 0}, **place)
        async for entry in watch.changes():
            yield Record.from_wire(entry)


class Cursors(Committing):
    async def get(self, stream: str, cursor: str) -> Cursor:
        found = await self._call("get-cursor", stream=stream, cursor=cursor)
        return Cursor(found["offset"], found["epoch"], found.get("failedAt"), found.get("error"))

    async def fail(self, stream: str, cursor: str, offset: int, error: str = "") -> None:
        await self._commit(Commit().fail_cursor(stream, cursor, offset, error))

    async def reset(self, stream: str, cursor: str, to: int | None = None) -> None:
        await self._commit(Commit().reset_cursor(stream, cursor, to))
