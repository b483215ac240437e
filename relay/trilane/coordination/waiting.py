"""Requests that wait for a record, and are tried again when one is written."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from trilane_protocol.errors import Refusal
from trilane_protocol.fields import Payload
from trilane_store.model import Written

from .prefixes import Prefixes


class Later(NamedTuple):
    """What a procedure returns if there is nothing to be had yet."""

    #: For a request that does not wait, or no longer.
    answer: Payload | Refusal
    #: The records that could change that.
    collection: str
    prefix: str
    exactly: bool = False
    #: Whether it has only run out of time, and is to go on in the next commit.
    again: bool = False


class Waiter:
    def __init__(self, attempt: Callable[[], None], answer: Callable[[object], None]) -> None:
        self.attempt = attempt
        self.answer = answer
        #: What it waits for, once it does, and whether an attempt is under way.
        self.later: Later | None = None
        self.trying = True
        self.withdrawn = False


def _prefix(later: Later) -> str:
    return later.prefix + "\n" * later.exactly


class Waiting:
    """Each record that is written wakes the first in each line. One who leaves wakes the next."""

    def __init__(self, also_deletions: Collection[str]) -> None:
        self._lines: defaultdict[str, Prefixes[Waiter]] = defaultdict(Prefixes)
        self._also_deletions = also_deletions

    def park(self, waiter: Waiter, later: Later) -> None:
        """One that has tried in vain keeps its place."""
        waiter.later, waiter.trying = later, False
        self._lines[later.collection].add(_prefix(later), waiter)

    def leave(self, waiter: Waiter) -> None:
        if later := waiter.later:
            lines, waiter.later = self._lines[later.collection], None
            lines.remove(_prefix(later), waiter)
            if waiter.trying:
                self._wake_first(lines.under(_prefix(later)))

    def written(self, written: Written) -> None:
        for collection, records in written.items():
            if lines := self._lines.get(collection):
                for id, record in records.items():
                    if record or collection in self._also_deletions:
                        for line in lines.matching(id):
                            self._wake_first(line)

    def _wake_first(self, line: dict[Waiter, None]) -> None:
        for waiter in line:
            if not waiter.trying:
                waiter.trying = True
                waiter.attempt()
                return
