"""A client, as coordination knows it."""

from __future__ import annotations

import itertools
import secrets
import time
from typing import TYPE_CHECKING, Final

from trilane_protocol.fields import Payload, RequestId
from trilane_protocol.frames import Lane

from ..access.permits import Permit
from ..core.consumer import Consumer
from ..core.outbox import Outbox

if TYPE_CHECKING:
    from .producers import Hold
    from .waiting import Waiter
    from .watches import Watch

#: All have as many digits, and those of two nodes do not meet.
_numbers: Final = itertools.count(10**18 + secrets.randbits(59))


class Peer:
    __slots__ = (
        "_outboxes",
        "address",
        "chunks",
        "consumer",
        "gone",
        "holds",
        "identity",
        "instances",
        "number",
        "permit",
        "seen",
        "waiters",
        "watches",
    )

    def __init__(self, consumer: Consumer, permit: Permit, address: str) -> None:
        self.number = next(_numbers)
        self.consumer = consumer
        self.permit = permit
        self.identity = permit.subject
        self.address = address
        #: When it last sent anything.
        self.seen = time.time()
        #: How many it has sent.
        self.chunks = 0
        self.gone = False
        #: By name, the streams that it is producing.
        self.holds: dict[str, Hold] = {}
        self.instances: list[str] = []
        self.waiters: dict[RequestId, Waiter] = {}
        self.watches: dict[RequestId, Watch] = {}
        self._outboxes: dict[Lane, Outbox] = {}

    def tell(self, op: str, payload: Payload, id: RequestId, lane: Lane = Lane.CONTROL) -> None:
        message = self.consumer.dialect.extension({"op": op, **payload}, id, lane)
        if lane is Lane.CONTROL:
            self.consumer.tell(message)
            return
        if lane not in self._outboxes:
            self._outboxes[lane] = Outbox(self.consumer, lane)
        self._outboxes[lane].put(message)

    def unsent(self) -> int:
        """The bytes that wait in its interactive and bulk lanes."""
        return sum(outbox.size for outbox in self._outboxes.values())
