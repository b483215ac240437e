"""Cancelling a block from outside, as ``asyncio.timeout`` does."""

import asyncio


class Interrupter:
    def __init__(self) -> None:
        self._task: asyncio.Task[object] | None = None
        self._before = 0
        self.fired = False

    def enter(self) -> None:
        self._task = asyncio.current_task()
        self._before = self._task.cancelling() if self._task else 0

    def fire(self) -> None:
        if self._task and not self.fired:
            self.fired = self._task.cancel()

    def leave(self, error: BaseException | None) -> BaseException | None:
        """What the block was left with, or None if that is only our own cancellation."""
        task, self._task = self._task, None
        ours = task and self.fired and task.uncancel() <= self._before
        return None if ours and isinstance(error, asyncio.CancelledError) else error
