"""One connection's three lanes, and the scheduler that gives every connection its turn.

Only the control lane holds bytes. The other two are lines of subscriptions, which are asked for
their next batch when the transport can take it. So all that a control message can ever wait behind
is one turn's write.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Final, Protocol

from trilane_protocol.errors import Refusal
from trilane_protocol.fields import RequestId
from trilane_protocol.frames import Lane

from .counts import Counts
from .dialect import Dialect

if TYPE_CHECKING:
    from .subscription import Subscription

#: A consumer's turn ends once it has this much to write.
TURN_BYTES: Final = 48 << 10
#: The scheduler yields to the loop once it has written this much. Each turn counts for a little
#: more than its bytes, since even the smallest costs a system call.
ROUND_BYTES: Final = 512 << 10
_TURN_COST: Final = 4 << 10

_CONTROL: Final = int(Lane.CONTROL)
_INTERACTIVE: Final = int(Lane.INTERACTIVE)


class Source(Protocol):
    """What takes turns in a lane."""

    lane: int
    queued: bool
    closed: bool

    def pull(self) -> bytes | None:
        """The next thing to send. After None, or once it has cleared ``queued``, it has left."""


class Scheduler:
    def __init__(self, call_soon: Callable[[Callable[[], None]], object] | None = None) -> None:
        self._call_soon = call_soon or asyncio.get_running_loop().call_soon
        #: The consumers that have something to write. Whoever adds the first calls ``plan``.
        self.line: deque[Consumer] = deque()
        self.counts = Counts()
        self._planned = False

    def plan(self) -> None:
        if not self._planned:
            self._planned = True
            self._call_soon(self._round)

    def _round(self) -> None:
        line = self.line
        budget = ROUND_BYTES
        try:
            while line and budget > 0:
                budget -= line.popleft().turn() + _TURN_COST
        finally:
            self._planned = False
            if line:
                self.plan()


class Consumer:
    __slots__ = (
        "_bulk",
        "_control",
        "_due",
        "_interactive",
        "_line",
        "_scheduler",
        "_write",
        "closed",
        "counts",
        "dialect",
        "paused",
        "subscriptions",
        "unread_bytes",
    )

    def __init__(
        self, scheduler: Scheduler, dialect: Dialect, write: Callable[[bytes], None]
    ) -> None:
        self.dialect = dialect
        self.counts = scheduler.counts
        self.subscriptions: dict[str, Subscription] = {}
        self.paused = self.closed = False
        #: Control bytes written since the transport paused. Its owner bounds them.
        self.unread_bytes = 0
        self._scheduler = scheduler
        self._line = scheduler.line
        self._write = write
        self._due = False
        self._control: dict[Hashable, bytes] = {}
        self._interactive: deque[Source] = deque()
        self._bulk: deque[Source] = deque()

    def tell(self, message: bytes, topic: Hashable = None) -> None:
        """Send on the control lane. It replaces an unsent message on the same topic, if any."""
        if not message or self.closed:
            return
        control = self._control
        if topic is None:
            topic = object()
        elif topic in control:
            del control[topic]
        control[topic] = message
        if not self._due:
            self._ask_for_turn()

    def refuse(
        self, refusal: Refusal, stream: str | None = None, id: RequestId = None, times: int = 1
    ) -> None:
        self.counts.refusals[refusal.code] += times
        self.tell(self.dialect.refused(refusal, stream, id) * times)

    def line_up(self, subscription: Source) -> None:
        subscription.queued = True
        lane = self._interactive if subscription.lane == _INTERACTIVE else self._bulk
        lane.append(subscription)
        if not self._due and not self.paused:
            self._ask_for_turn()

    def _ask_for_turn(self) -> None:
        self._due = True
        self._line.append(self)
        if len(self._line) == 1:
            self._scheduler.plan()

    def pause(self) -> None:
        """The transport holds bytes that the peer has not taken."""
        self.paused = True

    def resume(self) -> None:
        self.paused = False
        self.unread_bytes = 0
        if not self._due and (self._interactive or self._bulk):
            self._ask_for_turn()

    def turn(self) -> int:
        """Make one write, of what is most urgent. Return its size."""
        self._due = False
        parts: list[bytes] = []
        lane_bytes = self.counts.lane_bytes
        if self._control:
            parts.append(control := b"".join(self._control.values()))
            self._control.clear()
            lane_bytes[_CONTROL] += len(control)
            if self.paused:
                self.unread_bytes += len(control)
        if not self.paused:
            size = 0
            while size < TURN_BYTES and (lane := self._interactive or self._bulk):
                subscription = lane.popleft()
                if subscription.closed or (message := subscription.pull()) is None:
                    subscription.queued = False
                    continue
                if subscription.queued:
                    lane.append(subscription)
                parts.append(message)
                lane_bytes[subscription.lane] += len(message)
                size += len(message) or 64  # Messages that a dialect omits still take time.
            if size >= TURN_BYTES and not self._due:
                self._ask_for_turn()
        data = b"".join(parts)
        if data:
            self._write(data)
        return len(data)

    def unsubscribe(self, stream: str) -> None:
        if subscription := self.subscriptions.pop(stream, None):
            subscription.close()
            if subscription.queued and self.paused:
                # No turn will come to clear it away.
                lane = self._interactive if subscription.lane == _INTERACTIVE else self._bulk
                lane.remove(subscription)

    def close(self) -> None:
        """Write what is left on the control lane, and never anything again."""
        self.closed = self.paused = True
        self._interactive.clear()
        self._bulk.clear()
        while self.subscriptions:
            self.subscriptions.popitem()[1].close()
        self.turn()
