"""A subscription is a position in a stream. It holds no chunks, so being slow costs nothing."""

from __future__ import annotations

from bisect import bisect_left
from typing import TYPE_CHECKING, Final

from trilane_protocol.batches import Batch
from trilane_protocol.errors import Refusal
from trilane_protocol.fields import RequestId
from trilane_protocol.requests import Subscribe
from trilane_protocol.states import ENDINGS, Status
from trilane_store.model import Stream

from .credit import Credit
from .feed import Feed
from .ring import take

if TYPE_CHECKING:
    from .backlog import Backlog
    from .consumer import Consumer

_OPEN: Final = Status.OPEN


def starting_point(stream: Stream, request: Subscribe) -> tuple[int, bool]:
    """Where delivery starts, and whether that is a gap. A cursor is resolved to an offset first."""
    first, head = stream.first_offset, stream.next_offset
    if request.epoch not in (None, stream.epoch):
        return first, True
    if request.offset is None and request.last is not None:
        return max(head - request.last, first), False
    wanted = request.offset or 0
    offset = min(max(wanted, first), head)
    return offset, offset != wanted


class Subscription:
    __slots__ = (
        "_attempt",
        "_backlog",
        "_ending_told",
        "_id",
        "_most_chunks",
        "_render",
        "behind",
        "closed",
        "consumer",
        "credit",
        "feed",
        "lane",
        "offset",
        "queued",
        "read_end",
        "read_size",
    )

    def __init__(
        self, consumer: Consumer, feed: Feed, backlog: Backlog, request: Subscribe, credit: Credit
    ) -> None:
        self.consumer = consumer
        self.feed = feed
        self.lane = int(request.lane)
        self.credit = credit
        self.closed = False
        #: Whether it is in line in its consumer's lane.
        self.queued = False
        #: Whether the backlog has it in hand.
        self.behind = False
        #: Where the backlog's last read for it ended, and how large that read was.
        self.read_end = self.read_size = 0
        self._backlog = backlog
        self._id: RequestId = request.id
        self._most_chunks = consumer.dialect.most_chunks(request.stream)
        self._render = consumer.dialect.renderer(request.stream, self.lane)
        offset, gap = starting_point(feed.stream, request)
        incarnation = self._seek(offset)
        consumer.tell(consumer.dialect.subscribed(feed.stream, offset, incarnation, gap, self._id))

    @property
    def lag(self) -> int:
        """How many stored chunks it has yet to be sent."""
        return self.feed.stream.next_offset - self.offset

    def _seek(self, offset: int) -> int | None:
        """Move, and return the incarnation that was writing just before there."""
        attempts = self.feed.attempts
        #: The next chunk to send.
        self.offset = offset
        #: The next attempt to announce, and the ending that was announced, with its place.
        self._attempt = bisect_left(attempts, (offset,))
        self._ending_told: tuple[int, int, Status] | None = None
        return attempts[self._attempt - 1].incarnation if self._attempt else None

    def _to_first_kept(self, gap: bool) -> bytes:
        stream = self.feed.stream
        incarnation = self._seek(stream.first_offset)
        return self.consumer.dialect.moved(stream, self.offset, incarnation, gap)

    def restart(self, gap: bool) -> None:
        """The stream has a new epoch."""
        self.consumer.tell(self._to_first_kept(gap))

    def wake(self) -> None:
        """There may be something to send."""
        if not self.queued:
            self.consumer.line_up(self)

    def pull(self) -> bytes | None:
        """The next thing to send.

        After None, or once it has cleared ``queued``, whatever it is waiting for will wake it.
        """
        feed, offset = self.feed, self.offset
        stream = feed.stream
        if offset < stream.first_offset:
            return self._to_first_kept(gap=True)
        stop = stream.next_offset
        if self._attempt < len(feed.attempts):
            attempt = feed.attempts[self._attempt]
            if attempt.offset <= offset:
                self._attempt += 1
                return self.consumer.dialect.started(stream.name, self.lane, attempt)
            stop = attempt.offset
        credit = self.credit
        if self.behind and (offset == stop or not credit.remaining):
            self._backlog.release(self)
        if offset == stop:
            ending = stream.attempts, offset, stream.status
            if stream.status in ENDINGS and self._ending_told != ending:
                self._ending_told = ending
                return self.consumer.dialect.ended(stream, self.lane)
            return None
        if not credit.remaining:
            credit.waiting[self] = None
            return None
        most = stop
        if stop - offset > credit.remaining or stop - offset > self._most_chunks:
            stop = offset + min(credit.remaining, self._most_chunks)
        if batch := take(feed.ring.batches, offset, stop):
            self.consumer.counts.from_ring += batch.count
            if self.behind:
                self._backlog.release(self)
        elif batch := self._from_pages(stop):
            self.consumer.counts.from_store += batch.count
        else:
            self._backlog.fetch(self)
            return None
        if not batch.body:  # Erased offsets take no credit.
            batch = take(feed.ring.batches, offset, most) or self._from_pages(most) or batch
            self.offset = batch.end
            return self.consumer.dialect.erased(stream, self.lane, batch)
        self.offset = offset = offset + batch.count
        credit.remaining -= batch.count
        # An attempt or an ending may follow the last chunk. Otherwise nothing more is due.
        if (
            offset == stream.next_offset
            and self._attempt == stream.attempts
            and stream.status is _OPEN
        ):
            self.queued = self.behind
        return self._render(batch)

    def _from_pages(self, stop: int) -> Batch | None:
        for page in reversed(self.feed.pages):
            if batch := take(page, self.offset, stop):
                return batch
        return None

    def fail(self, refusal: Refusal) -> None:
        """End the subscription, and tell its consumer why."""
        name = self.feed.stream.name
        self.consumer.unsubscribe(name)
        self.consumer.refuse(refusal, name, self._id)

    def close(self) -> None:
        self.closed = True
        self.credit.waiting.pop(self, None)
        if self.behind:
            self._backlog.release(self)
        del self.feed.subscriptions[self]
        self.feed.left(self.feed)
