"""A run's ready tasks, in order.

A ready task that clashes with a running one is set aside, in a line with all that have clashed by
the same marks. A line waits at one place that is not free for it. When that is, the line moves on
whole to the next such place, or else its first task comes back, and the second once that one has
been dealt with. So claims do not go through the tasks that cannot run again and again.
"""

from collections.abc import Iterable
from hashlib import blake2b
from operator import itemgetter
from typing import Final

from msgspec import Struct

from trilane_store.view import View

from ..tables import Table
from .places import Mark, Places
from .state import COMMANDS, INPUTS, RunState, key


class Entry(Struct, array_like=True):
    rank: str
    task: str
    #: If it has been set aside: its line, and the place from which it has come back.
    line: str = ""
    came_from: str | None = None


#: By rank; and by line and rank.
READY: Final = Table("tasks-ready", Entry)
ASIDE: Final = Table("tasks-aside", Entry)
#: By place, the lines that wait there, each with the rank of its first.
LINES: Final = Table("task-lines", dict[str, str])
#: After a queue's name, a record that sorts last and is written only to wake those who wait.
_BELL: Final = "~"


def _line(queue: str, marks: Iterable[Mark]) -> str:
    return "\n".join([queue, *sorted({f"{mark}{place}" for place, mark in marks})])


def _marks(line: str) -> list[Mark]:
    return [(part[1:], int(part[0])) for part in line.split("\n")[1:]]


class Queue:
    def __init__(self, view: View, name: str, run: RunState) -> None:
        self._places = Places(view, name, run)
        self._view = view
        self._run = name
        self._lines: dict[str, dict[str, str]] = {}

    async def save(self) -> None:
        for place, lines in self._lines.items():
            if lines:
                LINES.put(self._view, key(self._run, place), lines)
            elif await self._places.has_lines(place):
                LINES.delete(self._view, key(self._run, place))
            await self._places.note_lines(place, bool(lines))
        await self._places.save()

    def add(self, entry: Entry) -> None:
        READY.put(self._view, key(self._run, entry.rank), entry)

    def remove(self, rank: str) -> None:
        READY.delete(self._view, key(self._run, rank))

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
        self.remove(entry.rank)
        if clash := await self._places.clash(marks):
            await self._set_aside(entry, clash)
        else:
            await self._places.hold(marks)
        if entry.came_from is not None:
            await self._bring_back(entry.came_from, entry.rank[0])
        return not clash

    async def give_up(self, marks: list[Mark]) -> None:
        for place in await self._places.free(marks):
            for queue in {line[0] for line in await self._lines_at(place)}:
                await self._bring_back(place, queue)

    async def _lines_at(self, place: str) -> dict[str, str]:
        if place not in self._lines:
            some = await self._places.has_lines(place)
            stored = await LINES.get(self._view, key(self._run, place)) if some else None
            self._lines[place] = stored or {}
        return self._lines[place]

    def _in_line(self, line: str, rank: str = "") -> str:
        return key(self._run, blake2b(line.encode(), digest_size=16).hexdigest(), rank)

    async def _set_aside(self, entry: Entry, clash: Mark) -> None:
        line, first = _line(entry.rank[0], [*_marks(entry.line), clash]), entry.rank
        ASIDE.put(self._view, self._in_line(line, entry.rank), Entry(entry.rank, entry.task, line))
        for place, _ in _marks(line):
            first = min(first, (await self._lines_at(place)).pop(line, first))
        self._lines[clash[0]][line] = first

    async def _bring_back(self, place: str, queue: str) -> None:
        """The first task that nothing known holds up, of the lines at a place."""
        lines = await self._lines_at(place)
        admitted = await self._places.admitted(place)
        for line, first in sorted(lines.items(), key=itemgetter(1)) if admitted else ():
            marks = _marks(line)
            if line[0] != queue or any(p == place and m not in admitted for p, m in marks):
                continue
            del lines[line]
            if clash := await self._places.clash(marks):
                (await self._lines_at(clash[0]))[line] = first
                continue
            record, *rest = await self._view.records(ASIDE.name, self._in_line(line), "", 2)
            ASIDE.delete(self._view, record.id)
            self.add(Entry(first, ASIDE.value(record).task, line, place))
            if rest:
                lines[line] = ASIDE.value(rest[0]).rank
            return
