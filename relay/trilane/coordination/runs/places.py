"""The marks that a run's running tasks have, and where others are set aside.

They share a record, which is split as it grows: one for each place would be most of a claim's cost.
"""

from typing import Final
from zlib import crc32

from msgspec import Struct

from trilane_protocol.conflicts import CLASHES, MARKS
from trilane_store.view import View

from ..tables import Table
from .state import RunState, key


class Shard(Struct, array_like=True):
    #: By mark and place, how many running tasks have it.
    held: list[dict[str, int]]
    #: By place, and by mark and queue, how many are set aside.
    aside: dict[str, dict[str, int]]

    def admits(self, place: str, mark: int) -> bool:
        held = self.held
        return not [other for other in CLASHES[mark] if place in held[other]]

    def __len__(self) -> int:
        return sum(map(len, self.held)) + len(self.aside)


SHARDS: Final = Table("task-places", Shard)
_MOST_ENTRIES: Final = 512
_GROWTH: Final = 8


def _empty() -> Shard:
    return Shard([{} for _ in MARKS], {})


def count(counts: dict[str, int], name: str, change: int) -> int:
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

    async def of(self, places: list[str]) -> list[Shard]:
        """The shard of each. Changes to them are saved."""
        numbers = list(map(self._number, places)) if self._run.shards > 1 else [0] * len(places)
        for number in set(numbers):
            await self._load(number)
        return [self._shards[number] for number in numbers]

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
            for place, lines in shard.aside.items():
                new[self._number(place)].aside[place] = lines
        self._shards = dict(enumerate(new))
