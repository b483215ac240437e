"""Reads from the store for the subscriptions that the ring has left behind.

What is read goes into pages that all of a stream's subscriptions share, under one bound for the
whole relay. A page that is dropped before a slow consumer has taken it is simply read again.
"""

from __future__ import annotations

import asyncio
import logging
from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final

from trilane_protocol.batches import Batch
from trilane_store.errors import StoreError
from trilane_store.interface import Store

from .feed import Feed

if TYPE_CHECKING:
    from .consumer import Consumer
    from .subscription import Subscription

log = logging.getLogger(__name__)

#: A subscription's reads start small, and double for as long as it uses all of each.
FIRST_READ_BYTES: Final = 64 << 10
MAX_READ_BYTES: Final = 1 << 20
#: How many of a consumer's subscriptions in one lane may have a page that is not used up. More
#: would only push each other's pages out, when the consumer is slow.
_SERVED_AT_ONCE: Final = 2


@dataclass
class _Line:
    """One consumer's subscriptions that are behind."""

    served: set[Subscription] = field(default_factory=set)
    #: By lane.
    waiting: defaultdict[int, OrderedDict[Subscription, None]] = field(
        default_factory=lambda: defaultdict(OrderedDict)
    )


class Backlog:
    def __init__(self, store: Store, limit: int) -> None:
        self.size = 0
        self.reads = 0
        self._store = store
        self._limit = limit
        self._lines: dict[Consumer, _Line] = {}
        #: Those whose read is due, of all consumers.
        self._waiting: OrderedDict[Subscription, None] = OrderedDict()
        #: By the page's identity, oldest first.
        self._pages: dict[int, tuple[Feed, list[Batch], int]] = {}
        self._task: asyncio.Task[None] | None = None

    def fetch(self, subscription: Subscription) -> None:
        """Wake the subscription once its next chunk is in a page."""
        if subscription in self._waiting:
            return
        line = self._lines.setdefault(subscription.consumer, _Line())
        line.served.discard(subscription)
        line.waiting[subscription.lane][subscription] = None
        subscription.behind = True
        self._admit(subscription.consumer, line)

    def release(self, subscription: Subscription) -> None:
        """The subscription needs no page for now."""
        subscription.behind = False
        line = self._lines[subscription.consumer]
        line.served.discard(subscription)
        line.waiting[subscription.lane].pop(subscription, None)
        self._admit(subscription.consumer, line)

    def _admit(self, consumer: Consumer, line: _Line) -> None:
        for lane, waiting in line.waiting.items():
            while waiting and sum(other.lane == lane for other in line.served) < _SERVED_AT_ONCE:
                subscription, _ = waiting.popitem(last=False)
                line.served.add(subscription)
                self._waiting[subscription] = None
        if not line.served:
            del self._lines[consumer]
        if self._waiting and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._serve())

    async def close(self) -> None:
        self._waiting.clear()
        if self._task:
            await self._task

    async def _serve(self) -> None:
        while self._waiting:
            # It stays in line during its read, so that a wake-up meanwhile asks for no second one.
            subscription = next(iter(self._waiting))
            try:
                await self._read(subscription)
            except StoreError as error:
                log.error("cannot read stream %r: %s", subscription.feed.stream.name, error)
                if not subscription.closed:
                    subscription.fail(error.refusal())
            self._waiting.pop(subscription, None)
            if not subscription.closed:
                subscription.wake()
            # A read from the store's memory never waits. Its page must be sent before many more
            # reads have pushed it out.
            await asyncio.sleep(0)

    async def _read(self, subscription: Subscription) -> None:
        feed, offset = subscription.feed, subscription.offset
        if subscription.closed or any(p[0].offset <= offset < p[-1].end for p in feed.pages):
            return
        size = FIRST_READ_BYTES
        if offset == subscription.read_end:
            size = max(size, min(2 * subscription.read_size, MAX_READ_BYTES, self._limit // 8))
            if len(feed.subscriptions) == 1:
                # Nobody else wants what it has sent, and memory that is used again is much quicker.
                self.forget(feed)
        stream = feed.stream
        self.reads += 1
        page = await self._store.read(stream, offset, size)
        if page and (feed.stream.epoch, feed.stream.erasures) == (stream.epoch, stream.erasures):
            subscription.read_end, subscription.read_size = page[-1].end, size
            self._keep(feed, page)

    def _keep(self, feed: Feed, page: list[Batch]) -> None:
        # Small pages count in full, which also bounds how many there are to search.
        size = max(sum(len(batch.body) for batch in page), FIRST_READ_BYTES)
        while self._pages and self.size + size > self._limit:
            self._drop(next(iter(self._pages)))
        feed.pages.append(page)
        self._pages[id(page)] = feed, page, size
        self.size += size

    def forget(self, feed: Feed) -> None:
        for page in feed.pages:
            self._drop(id(page))

    def _drop(self, key: int) -> None:
        feed, page, size = self._pages.pop(key)
        self.size -= size
        feed.pages = [other for other in feed.pages if other is not page]

    def clear(self) -> None:
        while self._pages:
            self._drop(next(iter(self._pages)))
