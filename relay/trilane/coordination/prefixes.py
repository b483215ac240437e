"""Finding all who want a name, without asking each."""

from collections import Counter
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Prefixes(Generic[T]):
    """Ordered sets, each under a prefix. One that ends in a newline stands for a name alone."""

    def __init__(self) -> None:
        self._sets: dict[str, dict[T, None]] = {}
        self._lengths: Counter[int] = Counter()

    def __bool__(self) -> bool:
        return bool(self._sets)

    def add(self, prefix: str, item: T) -> None:
        if prefix not in self._sets:
            self._sets[prefix] = {}
            self._lengths[len(prefix)] += 1
        self._sets[prefix][item] = None

    def remove(self, prefix: str, item: T) -> None:
        del self._sets[prefix][item]
        if not self._sets[prefix]:
            del self._sets[prefix]
            self._lengths -= Counter([len(prefix)])

    def under(self, prefix: str) -> dict[T, None]:
        return self._sets.get(prefix, {})

    def matching(self, name: str) -> Iterator[dict[T, None]]:
        name += "\n"
        for length in self._lengths:
            if length <= len(name) and (items := self._sets.get(name[:length])):
                yield items
