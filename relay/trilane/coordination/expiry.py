"""Streams that are deleted at a set time, or once nobody has used them for their TTL."""

import contextlib
from collections.abc import Callable
from typing import Final

from trilane_protocol.errors import Refusal
from trilane_store.committer import Committer
from trilane_store.model import Record, Stream
from trilane_store.operations import Procedure
from trilane_store.reader import Reader
from trilane_store.view import View

from . import deletion
from .deletion import EXPIRIES

#: A use puts the end off by a tenth more than it must, up to this, so that few uses write.
_MOST_SLACK_MS: Final = 60_000
#: And by at least this while it is followed, or a short TTL would keep the disk busy.
_FOLLOWED_SLACK_MS: Final = 5000
_SIZE: Final = 1000


def deadline(stream: Stream) -> int | None:
    if stream.ttl is None:
        return stream.expires_at
    return max(stream.expires_at or 0, stream.updated_at + 1000 * stream.ttl)


def renewed(stream: Stream, now: int, least_slack: int = 0) -> Stream:
    """It has just been used."""
    if not stream.ttl or (deadline(stream) or 0) >= now + 1000 * stream.ttl:
        return stream
    slack = max(min(100 * stream.ttl, _MOST_SLACK_MS), least_slack)
    return stream.revised(expires_at=now + 1000 * stream.ttl + slack)


def next_renewal(stream: Stream) -> int:
    return (deadline(stream) or 0) - 1000 * (stream.ttl or 0) + 1


class Expiry:
    """A stream that is followed is renewed whenever its slack is used up. So it has its whole TTL
    left when its last reader goes, or the server does."""

    def __init__(
        self, store: Reader, committer: Committer, followed: Callable[[str], bool]
    ) -> None:
        self._store = store
        self._committer = committer
        self.followed = followed

    def is_over(self, stream: Stream, now: int) -> bool:
        if stream.expires_at is None or now < (deadline(stream) or 0):
            return False
        return not (stream.ttl and self.followed(stream.name))

    async def current(self, view: View, name: str) -> Stream:
        """Its timer may be a moment late."""
        stream = await view.stream(name)
        return await deletion.delete(view, stream) if self.is_over(stream, view.now) else stream

    def plan(self, view: View, stream: Stream) -> None:
        if stream.ttl and self.followed(stream.name):
            stream = view.move(stream, renewed(stream, view.now, _FOLLOWED_SLACK_MS))
            EXPIRIES.put(view, str(stream.id), stream.name, next_renewal(stream))
        elif stream.expires_at is not None:
            EXPIRIES.put(view, str(stream.id), stream.name, deadline(stream))

    async def check(self, view: View, record: Record) -> None:
        EXPIRIES.delete(view, record.id)
        self.plan(view, await self.current(view, EXPIRIES.value(record)))

    def _renewal(self, seen: Stream, following: bool = False) -> Procedure:
        async def run(view: View) -> None:
            if (stream := await view.stream(seen.name)).id != seen.id:
                return
            stream = view.move(stream, renewed(stream, view.now))
            timer = await view.record(EXPIRIES.name, str(stream.id)) if following else None
            # Readers come and go, and few of them need to write.
            if timer and (timer.due_at or 0) > next_renewal(stream):
                self.plan(view, stream)

        return Procedure(run, [seen.name])

    async def read(self, seen: Stream) -> None:
        """Reading goes on even while writes fail."""
        if renewed(seen, self._store.now) is not seen:
            with contextlib.suppress(Refusal):
                await self._committer.perform(self._renewal(seen), _SIZE)

    def follow(self, seen: Stream) -> None:
        """It has a TTL, and somebody has begun to follow it."""
        self._committer.call(self._renewal(seen, following=True), _SIZE, lambda _: None)
