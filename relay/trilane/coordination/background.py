"""Work in the background that ends with the server."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Final, TypeVar

from trilane_protocol.errors import Refusal
from trilane_store.errors import StoreError

log = logging.getLogger(__name__)

T = TypeVar("T")
_AFTER_FAILURE_SECONDS: Final = 1.0


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def persistently(work: Callable[[], Awaitable[T]]) -> T:
    """For what has nobody to tell that the store has failed."""
    while True:
        try:
            return await work()
        except (StoreError, Refusal) as error:
            log.warning("will try again: %s", error)
            await asyncio.sleep(_AFTER_FAILURE_SECONDS)
