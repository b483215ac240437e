"""A run's ready tasks, in order, and the places that its running tasks use.

A ready task that clashes with a running one is set aside at the place where they meet. When that is
free, only the first of those set aside comes back, and the next when that one has been dealt with.
So no claim goes through the tasks that cannot run.
"""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct

from trilane_protocol.conflicts import CLASHES, MARKS
from trilane_store.view import View

from ..tables import Table
from .state import COMMANDS, INPUTS, key

Mark = tuple[str, int]


class Entry(Struct, array_like=True):
    rank: str
    task: str
    #: Where it was set aside.
    came_from: Mark | None = None


class Place(Struct, array_like=True):
    #: By mark, how many running tasks have it.
    held: list[int]
    #: By mark and queue, how many are set aside.
    aside: dict[str, int]

    def admits(self, mark: int) -> bool:
        return not any(map(self.held.__getitem__, CLASHES[mark]))


#: By rank; by place, mark and rank; and by place.
READY: Final = Table("tasks-ready", Entry)
ASIDE: Final = Table("tasks-aside", Entry)
PLACES: Final = Table("task-places", Place)
#: After a queue's name, a record that sorts last and is written only to wake those who wait.
_BELL: Final = "~"


class Queue:
    def __init__(self, view: View, run: str) -> None:
        self._view = view
        self._run = run
        self._places: dict[str, Place] = {}
        self._changed: set[str] = set()

    def save(self) -> None:
        for name in self._changed:
            if any((place := self._places[name]).held) or place.aside:
                PLACES.put(self._view, key(self._run, name), place)
            else:
                PLACES.delete(self._view, key(self._run, name))

    async def _place(self, name: str) -> Place:
        if (place := self._places.get(name)) is None:
            stored = await PLACES.get(self._view, key(self._run, name))
            place = self._places[name] = stored or Place([0] * len(MARKS), {})
        return place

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
        queue, taken = entry.rank[0], True
        for name, mark in marks:
            if not (place := await self._place(name)).admits(mark):
                place.aside[f"{mark}{queue}"] = place.aside.get(f"{mark}{queue}", 0) + 1
                self._changed.add(name)
                spot = key(self._run, name, f"{mark}{entry.rank}")
                ASIDE.put(self._view, spot, Entry(entry.rank, entry.task, (name, mark)))
                taken = False
                break
        for name, mark in marks if taken else ():
            self._places[name].held[mark] += 1
            self._changed.add(name)
        if entry.came_from:
            await self._bring_back(entry.came_from[0], f"{entry.came_from[1]}{queue}")
        return taken

    async def give_up(self, marks: list[Mark]) -> None:
        for name, mark in marks:
            (await self._place(name)).held[mark] -= 1
            self._changed.add(name)
        for name in {name for name, mark in marks if not self._places[name].held[mark]}:
            for line in list(self._places[name].aside):
                await self._bring_back(name, line)

    async def _bring_back(self, name: str, line: str) -> None:
        place = await self._place(name)
        if line in place.aside and place.admits(int(line[0])):
            (record,) = await self._view.records(ASIDE.name, key(self._run, name, line), "", 1)
            ASIDE.delete(self._view, record.id)
            self.add(ASIDE.value(record))
            if left := place.aside.pop(line) - 1:
                place.aside[line] = left
            self._changed.add(name)
