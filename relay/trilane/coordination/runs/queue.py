"""A run's ready tasks, in order.

A ready task that clashes with a running one is set aside at the place where they meet. When that is
free, only the first of those set aside comes back, and the next when that one has been dealt with.
So no claim goes through the tasks that cannot run.
"""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct

from trilane_store.view import View

from ..tables import Table
from .places import Places, Shard, count
from .state import COMMANDS, INPUTS, RunState, key

Mark = tuple[str, int]


class Entry(Struct, array_like=True):
    rank: str
    task: str
    #: Where it was set aside.
    came_from: Mark | None = None


#: By rank; and by place, mark and rank.
READY: Final = Table("tasks-ready", Entry)
ASIDE: Final = Table("tasks-aside", Entry)
#: After a queue's name, a record that sorts last and is written only to wake those who wait.
_BELL: Final = "~"


class Queue:
    def __init__(self, view: View, name: str, run: RunState) -> None:
        self.places = Places(view, name, run)
        self._view = view
        self._run = name

    def add(self, entry: Entry) -> None:
        READY.put(self._view, key(self._run, entry.rank), entry)

    def wake_workers(self) -> None:
        for queue in (COMMANDS, INPUTS):
            self._view.put(READY.name, key(self._run, queue + _BELL), b"")

    async def first(self, queues: Iterable[str]) -> Entry | None:
        firsts = [
            READY.value(record)
            for queue in queues
            for record in await self._view.records(READY.name, key(self._run, queue), "", 1)
            if record.value
        ]
        return min(firsts, key=lambda entry: entry.rank[1:], default=None)

    async def take(self, entry: Entry, marks: list[Mark]) -> bool:
        """Hold its places, or else set it aside."""
        READY.delete(self._view, key(self._run, entry.rank))
        found = list(zip(marks, await self.places.of([place for place, _ in marks]), strict=True))
        clash = next(((one, shard) for one, shard in found if not shard.admits(*one)), None)
        if clash:
            (place, mark), shard = clash
            count(shard.aside.setdefault(place, {}), f"{mark}{entry.rank[0]}", 1)
            spot = key(self._run, place, f"{mark}{entry.rank}")
            ASIDE.put(self._view, spot, Entry(entry.rank, entry.task, (place, mark)))
        else:
            for (place, mark), shard in found:
                count(shard.held[mark], place, 1)
        if entry.came_from:
            place, mark = entry.came_from
            (shard,) = await self.places.of([place])
            await self._bring_back(shard, place, f"{mark}{entry.rank[0]}")
        return not clash

    async def give_up(self, marks: list[Mark]) -> None:
        shards = await self.places.of([place for place, _ in marks])
        freed = {
            place: shard
            for (place, mark), shard in zip(marks, shards, strict=True)
            if not count(shard.held[mark], place, -1) and place in shard.aside
        }
        for place, shard in freed.items():
            for line in list(shard.aside[place]):
                await self._bring_back(shard, place, line)

    async def _bring_back(self, shard: Shard, place: str, line: str) -> None:
        """``line`` is a mark and a queue."""
        if line in shard.aside.get(place, ()) and shard.admits(place, int(line[0])):
            (record,) = await self._view.records(ASIDE.name, key(self._run, place, line), "", 1)
            ASIDE.delete(self._view, record.id)
            self.add(ASIDE.value(record))
            if not count(shard.aside[place], line, -1) and not shard.aside[place]:
                del shard.aside[place]
