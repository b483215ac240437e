"""The marks that a run's running tasks have, and the places at which others wait.

They share a record, which is split as it grows: one for each place would be most of a claim's cost.
"""

from collections.abc import Iterator
from typing import Final
from zlib import crc32

from msgspec import Struct

from trilane_protocol.conflicts import CLASHES, MARKS
from trilane_store.view import View

from ..tables import Table
from .state import RunState, key

#: A place, and how a task uses it.
Mark = tuple[str, int]


class Shard(Struct, array_like=True):
    #: By mark and place, how many running tasks have it.
    held: list[dict[str, int]]
    #: The places at which lines wait.
    awaited: set[str]

    def admits(self, place: str, mark: int) -> bool:
        held = self.held
        return not [other for other in CLASHES[mark] if place in held[other]]

    def __len__(self) -> int:
        return sum(map(len, self.held)) + len(self.awaited)


SHARDS: Final = Table("task-places", Shard)
_MOST_ENTRIES: Final = 512
_GROWTH: Final = 8


def _empty() -> Shard:
    return Shard([{} for _ in MARKS], set())


def _count(counts: dict[str, int], name: str, change: int) -> int:
    if total := counts.pop(name, 0) + change:
        counts[name] = total
    return total


class Places:
    def __init__(self, view: View, name: str, run: RunState) -> None:
        self._view = view
        self._name = name
        self._run = run
        self._shards: dict[int, Shard] = {}

    def _number(self, place: str) -> int:
        return crc32(place.encode()) % self._run.shards

    async def _load(self, number: int) -> None:
        if number not in self._shards:
            stored = await SHARDS.get(self._view, key(self._name, str(number)))
            self._shards[number] = _empty() if stored is None else stored

    async def _of(self, marks: list[Mark]) -> Iterator[tuple[Mark, Shard]]:
        single = self._run.shards == 1
        numbers = [0] * len(marks) if single else [self._number(place) for place, _ in marks]
        for number in set(numbers).difference(self._shards):
            await self._load(number)
        return zip(marks, map(self._shards.__getitem__, numbers), strict=True)

    async def _shard(self, place: str) -> Shard:
        await self._load(number := self._number(place))
        return self._shards[number]

    async def clash(self, marks: list[Mark]) -> Mark | None:
        """The first that clashes with a running task's."""
        return next((one for one, shard in await self._of(marks) if not shard.admits(*one)), None)

    async def admitted(self, place: str) -> list[int]:
        shard = await self._shard(place)
        return [mark for mark in MARKS if shard.admits(place, mark)]

    async def hold(self, marks: list[Mark]) -> None:
        for (place, mark), shard in await self._of(marks):
            _count(shard.held[mark], place, 1)

    async def free(self, marks: list[Mark]) -> set[str]:
        """Returns the places that have lost a mark altogether, and at which lines wait."""
        return {
            place
            for (place, mark), shard in await self._of(marks)
            if not _count(shard.held[mark], place, -1) and place in shard.awaited
        }

    async def has_lines(self, place: str) -> bool:
        return place in (await self._shard(place)).awaited

    async def note_lines(self, place: str, some: bool) -> None:
        awaited = (await self._shard(place)).awaited
        (awaited.add if some else awaited.discard)(place)

    async def save(self) -> None:
        if any(len(shard) > _MOST_ENTRIES for shard in self._shards.values()):
            await self._split()
        for number, shard in self._shards.items():
            SHARDS.put(self._view, key(self._name, str(number)), shard)

    async def _split(self) -> None:
        if self._run.shards >= _GROWTH**4:  # Names can be made to share a shard whatever is done.
            return
        for number in range(self._run.shards):
            await self._load(number)
        self._run.shards *= _GROWTH
        old, new = self._shards.values(), [_empty() for _ in range(self._run.shards)]
        for shard in old:
            for mark, counts in enumerate(shard.held):
                for place, held in counts.items():
                    new[self._number(place)].held[mark][place] = held
            for place in shard.awaited:
                new[self._number(place)].awaited.add(place)
        self._shards = dict(enumerate(new))
