"""Credit: how many more chunks a consumer will take."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trilane_protocol.limits import MAX_INTEGER

if TYPE_CHECKING:
    from .subscription import Subscription


class Credit:
    """One subscription's budget, or one that all the subscriptions of a connection share."""

    __slots__ = ("remaining", "waiting")

    def __init__(self, remaining: int = 0) -> None:
        self.remaining = remaining
        #: Those that found it empty, in the order in which they will get their turn.
        self.waiting: dict[Subscription, None] = {}

    def grant(self, chunks: int) -> None:
        self.remaining = min(self.remaining + chunks, MAX_INTEGER)
        if self.remaining and self.waiting:
            waiting, self.waiting = self.waiting, {}
            for subscription in waiting:
                subscription.wake()
