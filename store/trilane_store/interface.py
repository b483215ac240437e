"""What a storage backend provides. The suite in tests/store/test_conformance.py defines it."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import ClassVar, Final, NamedTuple

from trilane_protocol.batches import Batch
from trilane_protocol.states import Status

from .model import Attempt, Change, Stamp, Stream, Written
from .operations import Operation, Outcome
from .reader import Reader

Watcher = Callable[[Collection[Change], Written], None]

SEARCH_SPAN: Final = 20_000


class Snapshot(NamedTuple):
    """A backup file, which can be read in parts of a kilobyte or more."""

    size: int
    #: Takes a position and a number of bytes.
    read: Callable[[int, int], Awaitable[bytes]]


class Wanted(NamedTuple):
    """Which streams a search is for. The empty prefix does not cover names that start with $."""

    prefixes: Sequence[str]
    #: Anywhere in the name, whatever the case of its ASCII letters.
    text: str
    status: Status | None


class Store(Reader):
    """Streams and records, with one way to change them. Any method may raise ``StoreError``.

    A read sees every write that returned before it began, and nothing that is not durable.
    """

    #: Whether other handles, of other processes, may write to it too.
    shared: ClassVar[bool] = False

    def __init__(self, place: str) -> None:
        #: Where it is, fit for a log.
        self.place = place
        #: Whether opening gave reason to think that writes will fail.
        self.doubtful = False
        #: Set when a write has left work for ``tidy``.
        self.untidy = asyncio.Event()
        #: Set when it has missed writes that it can no longer tell of. It must then be reopened.
        self.lost = asyncio.Event()
        #: Called when watchers have been told of others' writes.
        self.after_others: Callable[[], None] = lambda: None
        #: Called when it can be reached again, before any read or write succeeds.
        self.after_outage: Callable[[], None] = lambda: None
        #: Answers what another handle asks.
        self.answer: Callable[[bytes], Awaitable[bytes]] | None = None
        self._watchers: list[tuple[Watcher, bool]] = []

    @property
    def reachable(self) -> bool:
        return True

    def watch(self, watcher: Watcher, only_own: bool = False) -> None:
        """Be told of each write, in order and once durable: of this handle's before it returns.

        Another's may lack its large batches, which must then be read, and large records' values.
        It comes before ``stream`` shows it.
        """
        self._watchers.append((watcher, only_own))

    def _announce(self, changes: Collection[Change], written: Written, own: bool = True) -> None:
        for watcher, only_own in self._watchers:
            if own or not only_own:
                watcher(changes, written)

    async def catch_up(self) -> None:
        """Return once watchers have been told of every write that has returned, on any handle."""

    async def ask_others(self, question: bytes = b"") -> list[bytes]:
        """The answers of the other open handles, each after it has caught up.

        One that takes more than a few seconds is left out. With no question, this only waits.
        """
        return []

    @abstractmethod
    async def write(self, operations: Sequence[Operation]) -> list[Outcome]:
        """Run operations in order, in one durable transaction. Each can be refused on its own.

        It must not be cancelled. ``Committer`` sees to that.
        """

    @abstractmethod
    async def tidy(self) -> bool:
        """Do one small step of housekeeping, and say whether more is due.

        It is what removes trimmed and deleted chunks, and gives their room back.
        """

    @abstractmethod
    async def erase(self, name: str, id: int, start: int, stop: int) -> int:
        """Erase some of a stream's chunks from ``start`` on, and return how far that got.

        A fork only loses sight of those that it has inherited.
        """

    @abstractmethod
    async def scrub(self) -> None:
        """Return once what was erased, trimmed or deleted before is gone from its reach."""

    @abstractmethod
    async def streams(
        self, prefix: str, after: str, limit: int, status: Status | None = None
    ) -> list[Stream]:
        """The streams under a prefix whose names come after ``after``, in code point order.

        One whose state is damaged is logged and left out, so that it cannot hide the others.
        """

    @abstractmethod
    async def newest(self, wanted: Wanted, below: int, limit: int) -> tuple[list[Stream], int]:
        """Streams with ids below ``below``, by falling id, and where to go on, or else 0.

        It looks at no more than ``SEARCH_SPAN`` streams.
        """

    @abstractmethod
    async def attempts(self, stream: Stream) -> list[Attempt]:
        """The attempts that a stream had made when it was in this state, oldest first."""

    @abstractmethod
    async def read(self, stream: Stream, offset: int, size: int) -> list[Batch]:
        """Consecutive batches of about ``size`` bytes in all. The first one holds ``offset``.

        Empty if that chunk is not stored: not yet, or no longer. An erased range is a batch too.
        A fork's inherited chunks come like its own.
        """

    @abstractmethod
    async def stamps(self, stream: Stream, start: int, stop: int) -> list[Stamp]:
        """When these chunks were committed, from ``start`` on and as far as they are stored."""

    @abstractmethod
    async def offset_keeping(self, stream: Stream, size: int, stop: int) -> int:
        """Its first offset, or one with ``size`` bytes and not many more from there to ``stop``."""

    @abstractmethod
    async def ended_ephemeral(self, by: int, limit: int) -> list[Stream]:
        """The ephemeral streams that had ended by that time."""

    @abstractmethod
    def snapshot(self) -> AbstractAsyncContextManager[Snapshot]:
        """All that is stored at one moment. Writes go on meanwhile."""

    @abstractmethod
    async def close(self) -> None: ...
