"""What reaches a running command from the relay's threads: input, and a cancel."""

import contextlib
import math
import os
import queue
import time
from collections.abc import Iterable
from typing import Final

from ..client.errors import TrilaneError
from ..client.values import Input

#: A cancelled command gets this long, or half the server's grace if that is less.
_GRACE_SECONDS: Final = 5.0


class Remote:
    def __init__(self, takes_input: bool) -> None:
        self.takes_input = takes_input
        #: A byte comes through here with each piece of news: a signal's number, or else zero.
        #: It is never closed, since a thread that is left behind may still write to it.
        self.news, self.doorbell = os.pipe()
        os.set_blocking(self.doorbell, False)
        #: Once it is cancelled: when it is to be killed.
        self.kill_at: float | None = None
        #: The rest stays with the server, unacked, for as long as the command does not read.
        self._inputs: queue.Queue[Input] = queue.Queue(1)

    def _ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self.doorbell, b"\0")

    def cancel(self, grace: float) -> None:
        self.stop_within(min(grace / 2, _GRACE_SECONDS))

    def stop_within(self, seconds: float) -> None:
        self.kill_at = min(time.monotonic() + seconds, self.kill_at or math.inf)
        self._ring()

    def pass_on(self, inputs: Iterable[Input]) -> None:
        with contextlib.suppress(TrilaneError):  # The upload reports it.
            for taken in inputs:
                self._inputs.put(taken)
                self._ring()

    def next_input(self) -> Input | None:
        return None if self._inputs.empty() else self._inputs.get()
