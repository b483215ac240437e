"""Streams that are deleted at a set time, or once nobody has used them for their TTL."""

from collections.abc import Callable
from typing import Final

from trilane_store.model import Record, Stream
from trilane_store.view import View

from . import deletion
from .deletion import EXPIRIES

#: A read puts the end off by a tenth more than it must, up to this, so that few reads write.
_MOST_SLACK_MS: Final = 60_000


def deadline(stream: Stream) -> int | None:
    if stream.ttl is None:
        return stream.expires_at
    return max(stream.expires_at or 0, stream.updated_at + 1000 * stream.ttl)


def renewed(stream: Stream, now: int) -> Stream:
    """It has just been used."""
    if stream.ttl is None or (deadline(stream) or 0) >= now + 1000 * stream.ttl:
        return stream
    slack = min(100 * stream.ttl, _MOST_SLACK_MS)
    return stream.revised(expires_at=now + 1000 * stream.ttl + slack)


def plan(view: View, stream: Stream) -> None:
    if stream.expires_at is not None:
        EXPIRIES.put(view, str(stream.id), stream.name, deadline(stream))


class Expiry:
    def __init__(self, followed: Callable[[str], bool]) -> None:
        """A stream is in use for as long as it is followed."""
        self._followed = followed

    def is_over(self, stream: Stream, now: int) -> bool:
        if stream.expires_at is None or now < (deadline(stream) or 0):
            return False
        return not (stream.ttl and self._followed(stream.name))

    async def current(self, view: View, name: str) -> Stream:
        """Its timer may be a moment late."""
        stream = await view.stream(name)
        return await deletion.delete(view, stream) if self.is_over(stream, view.now) else stream

    async def check(self, view: View, record: Record) -> None:
        EXPIRIES.delete(view, record.id)
        stream = await self.current(view, EXPIRIES.value(record))
        if self._followed(stream.name):
            stream = view.move(stream, renewed(stream, view.now))
        plan(view, stream)
