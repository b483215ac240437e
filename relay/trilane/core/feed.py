"""What the relay keeps in memory of a stream that somebody follows."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from trilane_protocol.batches import Batch
from trilane_store.model import Attempt, Change, Stream

from .ring import Ring

if TYPE_CHECKING:
    from .subscription import Subscription


class Feed:
    __slots__ = (
        "arriving",
        "attempts",
        "deserted",
        "early",
        "idle",
        "left",
        "loading",
        "pages",
        "ring",
        "stream",
        "subscriptions",
        "waiters",
    )

    def __init__(self, name: str, left: Callable[[Feed], None]) -> None:
        #: Called when a subscription has left.
        self.left = left
        self.stream = Stream(name)
        self.attempts: list[Attempt] = []
        self.ring = Ring()
        #: Older batches, lately read from the store. The backlog bounds them.
        self.pages: list[list[Batch]] = []
        #: An ordered set.
        self.subscriptions: dict[Subscription, None] = {}
        #: Each is for the next change, whatever it is.
        self.waiters: set[asyncio.Future[None]] | None = None
        #: How many requests are about to subscribe, or wait.
        self.arriving = 0
        #: The first read of the stream's state, and the changes that came while it ran.
        self.loading: asyncio.Task[None] | None = None
        self.early: list[Change] | None = []
        #: Whether nothing was appended since the last sweep, and nobody followed at that sweep.
        self.idle = self.deserted = False

    @property
    def followed(self) -> bool:
        return bool(self.subscriptions or self.arriving or self.loading)
