"""Giving up on producers that have been gone for the grace time."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from itertools import islice, takewhile
from typing import Final

from trilane_protocol.errors import Refusal
from trilane_protocol.states import Status
from trilane_store import rules
from trilane_store.committer import Committer
from trilane_store.errors import StoreError
from trilane_store.interface import Store
from trilane_store.model import Stream
from trilane_store.operations import Procedure
from trilane_store.view import View

from .background import Background, persistently

_STEP: Final = 32
_PATROL_STEP: Final = 512
_LONGEST_PATROL_SECONDS: Final = 10.0


def _has_writer(stream: Stream) -> bool:
    """A producer or an import. One that only commits write has nobody to miss."""
    return stream.incarnation >= 0 or stream.key is not None


async def _nowhere(names: Sequence[str]) -> set[str]:
    return set()


class Absences:
    def __init__(
        self,
        store: Store,
        committer: Committer,
        background: Background,
        grace: float,
        attended: Callable[[str], bool],
    ) -> None:
        self._store = store
        self._committer = committer
        self._grace = grace
        self._attended = attended
        self._loop = asyncio.get_running_loop()
        #: By stream, when its grace ends, soonest first.
        self._deadlines: OrderedDict[str, float] = OrderedDict()
        self._some = asyncio.Event()
        #: Of some streams, those for which another node has the producer, or waits for it.
        self.elsewhere: Callable[[Sequence[str]], Awaitable[set[str]]] = _nowhere
        background.start(self._patrol() if store.shared else self._after_start())
        background.start(self._run())

    def begin(self, name: str) -> None:
        self._deadlines[name] = self._loop.time() + self._grace
        self._deadlines.move_to_end(name)
        self._some.set()

    def end(self, name: str) -> None:
        self._deadlines.pop(name, None)

    def begin_again(self) -> None:
        """No producer could have come back until now."""
        for name in list(self._deadlines):
            self.begin(name)

    async def _run(self) -> None:
        deadlines = self._deadlines
        while True:
            while not deadlines:
                self._some.clear()
                await self._some.wait()
            await asyncio.sleep(next(iter(deadlines.values())) - self._loop.time())
            now = self._loop.time()
            due = list(takewhile(lambda n: deadlines[n] <= now, islice(deadlines, _PATROL_STEP)))  # noqa: B023
            # They stay until it is done, so that no patrol takes them for newly missed.
            await self._give_up(due)
            for name in filter(self.is_overdue, due):
                self.end(name)

    def _is_missed(self, name: str) -> bool:
        return not self._attended(name) and name not in self._deadlines

    def is_overdue(self, name: str) -> bool:
        return not self._attended(name) and self._deadlines.get(name, 0) <= self._loop.time()

    async def _open(self, step: int) -> AsyncIterator[list[str]]:
        """The streams that should have a writer, a page at a time."""
        read, after = partial(self._store.streams, "", limit=step, status=Status.OPEN), ""
        while streams := await persistently(partial(read, after)):
            yield [stream.name for stream in streams if _has_writer(stream)]
            after = streams[-1].name

    async def _after_start(self) -> None:
        """The producers that were there before the server stopped get the whole grace again."""
        await asyncio.sleep(self._grace)
        async for names in self._open(_STEP):
            await self._give_up(names)

    async def _patrol(self) -> None:
        """A node that dies leaves its producers to be missed by the others."""
        while True:
            await asyncio.sleep(min(self._grace / 4, _LONGEST_PATROL_SECONDS))
            async for names in self._open(_PATROL_STEP):
                with contextlib.suppress(StoreError):
                    for name in await self._everywhere(self._is_missed, names):
                        self.begin(name)

    async def _everywhere(self, holds: Callable[[str], bool], names: Sequence[str]) -> list[str]:
        """Those of which something holds here, and that no other node has or waits for."""
        missed = list(filter(holds, names))
        elsewhere = await self.elsewhere(missed) if missed else ()
        return [name for name in missed if name not in elsewhere and holds(name)]

    async def _give_up(self, names: Sequence[str]) -> None:
        async def abandon(view: View, some: Sequence[str]) -> None:
            for name in filter(self.is_overdue, some):
                stream = await view.stream(name)
                if stream.status is Status.OPEN and _has_writer(stream):
                    status = Status.ABANDONED if stream.cancel_at is None else Status.CANCELLED
                    view.move(stream, rules.close(stream, status, view.now))

        try:
            lost = await self._everywhere(self.is_overdue, names)
            for some in (lost[at : at + _STEP] for at in range(0, len(lost), _STEP)):
                await self._committer.perform(Procedure(partial(abandon, some=some), some))
        except (StoreError, Refusal):
            # Nor could their producers have come back, so they get another grace.
            for name in filter(self.is_overdue, names):
                self.begin(name)
