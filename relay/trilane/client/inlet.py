"""The input that a producer has been sent, and not yet taken."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Final

from trilane_protocol.fields import Payload
from trilane_protocol.limits import INPUT_WINDOW

from .values import Input

#: An ack waits this long, so that it is not in the way of the answer to a keystroke.
_ACK_SECONDS: Final = 0.05


class Inlet:
    def __init__(self, ack: Callable[[int], None]) -> None:
        self._ack = ack
        self._waiting: deque[Input] = deque()
        #: The numbers of the last that has come, and of the last that was taken.
        self._came = self._taken = 0
        self._unacked = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, message: Payload) -> None:
        """What was not acked comes again on each connection."""
        if (number := message["number"]) > self._came:
            self._came = number
            size = tuple(message["size"]) if "size" in message else None
            self._waiting.append(Input(number, message.get("text"), size, message["sender"]))
        elif number <= self._taken:
            self._plan_ack()

    def take(self) -> Input | None:
        if not self._waiting:
            return None
        self._taken = self._waiting[0].number
        self._plan_ack()
        return self._waiting.popleft()

    def _plan_ack(self) -> None:
        self._unacked += 1
        if self._unacked >= INPUT_WINDOW // 2:
            self.acknowledge()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_ACK_SECONDS, self.acknowledge)

    def acknowledge(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._unacked:
            self._ack(self._taken)
        self._timer, self._unacked = None, 0
