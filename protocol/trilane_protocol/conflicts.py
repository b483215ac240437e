"""Which tasks cannot run at once, found without comparing tasks.

A task marks each place that it uses, and each folder above it. Two tasks conflict if their marks on
some place clash.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from .graphs import Task

#: A mark is one of these, plus one if it writes: the place itself, something inside it, or some of
#: its symbols.
_ITSELF, _INSIDE, _SYMBOLS = 0, 2, 4
MARKS: Final = range(6)
#: The place that stands for the whole run.
_RUN: Final = ""

#: By mark, those that it clashes with. Marks inside, or on symbols, are told apart further down.
CLASHES: Final = [
    [b for b in MARKS if (a | b) & 1 and (a >> 1 != b >> 1 or a < _INSIDE)] for a in MARKS
]


def marks(task: Task) -> list[tuple[str, int]]:
    """Places with their marks, the widest first. A symbol follows its path after a tab."""
    found = {(_RUN, _ITSELF + 1 if task.exclusive else _INSIDE): None}
    for writes, uses in ((1, task.writes), (0, task.reads)):
        for use in uses:
            path, symbols = (use, []) if isinstance(use, str) else (use.path, use.symbols)
            if path not in (".", "/"):
                found["/" if path[0] == "/" else ".", _INSIDE + writes] = None
            end = 0
            while (end := path.find("/", end + 1)) > 0:
                found[path[:end], _INSIDE + writes] = None
            found[path, (_SYMBOLS if symbols else _ITSELF) + writes] = None
            for symbol in symbols:
                found[f"{path}\t{symbol}", _ITSELF + writes] = None
    return list(found)


class TaskConflict(NamedTuple):
    first: str
    second: str
    #: ``exclusive``, ``write-write`` or ``read-write``, whichever is the first to apply.
    kind: str
    #: Where they meet, unless one is exclusive.
    path: str | None
    symbol: str | None


def among(tasks: Iterable[Task]) -> Iterator[TaskConflict]:
    """Each pair once. The time grows with the tasks and the conflicts, not with all pairs."""
    earlier: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for task in tasks:
        met: dict[str, tuple[int, str]] = {}
        for place, mark in (own := marks(task)):
            for other in CLASHES[mark]:
                rank = 0 if place == _RUN else 2 - (mark & other & 1)
                for id in earlier.get((place, other), ()):
                    met[id] = min(met.get(id, (rank, place)), (rank, place))
        for id, (rank, place) in sorted(met.items()):
            path, _, symbol = place.partition("\t")
            kind = ("exclusive", "write-write", "read-write")[rank]
            yield TaskConflict(id, task.id, kind, path or None, symbol or None)
        for marked in own:
            earlier[marked].append(task.id)
