"""What a store holds. All of it is immutable, and times are the store's, in Unix milliseconds."""

import secrets
import time
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from trilane_protocol.batches import Batch
from trilane_protocol.states import DEFAULT_CONTENT_TYPE, Lifecycle, Status

#: Records that a restore or a salvage drops, since it may have lost a revocation or a rotation.
SIGNING_KEYS: Final = "signing-keys"


class Stream(Struct, frozen=True, gc=False):
    """A stream at one moment. The defaults describe a name that has no stream."""

    name: str

    # A plain append changes these three and nothing else.
    next_offset: int = 0
    #: How many chunks the current incarnation has stored.
    seq: int = 0
    updated_at: int = 0

    #: Never used twice, even when the name is.
    id: int = 0
    #: Rises with every change other than a plain append.
    revision: int = 0
    #: Names this history: under one epoch an offset always means the same chunk.
    epoch: int | None = None
    status: Status = Status.ABSENT
    exit_code: int | None = None
    first_offset: int = 0
    #: The fence: the highest incarnation so far. A stream that only commits wrote has none.
    incarnation: int = -1
    #: The key that opened this incarnation, if it was opened.
    key: str | None = None
    #: How often an incarnation has begun, or an abandoned one has come back.
    attempts: int = 0
    #: Where this incarnation began.
    attempt_offset: int = 0
    #: 1 if this incarnation's producer does.
    takes_input: int = 0
    #: If this incarnation was asked to stop: by when.
    cancel_at: int | None = None
    #: The latest incarnation that was, so that it can be told even after a retry has begun.
    cancelled: int | None = None
    #: Rises whenever chunks are erased, so that copies of them can be known to be stale.
    erasures: int = 0
    lifecycle: Lifecycle = Lifecycle.LONG_LIVED
    content_type: str = DEFAULT_CONTENT_TYPE
    #: A JSON object.
    meta: bytes = b"{}"
    created_at: int = 0
    #: 1 if it has ended for good, so that no retry can reopen it.
    closed: int = 0
    #: It is deleted at this time. With a ``ttl``, in seconds, each use puts that off.
    expires_at: int | None = None
    ttl: int | None = None
    #: For a fork: the stream that it was made from, and what ``lineage`` reads.
    source: str | None = None
    inherited: bytes = b""
    #: How many forks it has, and for ``lineage`` the offsets that they may need.
    forks: int = 0
    pinned: bytes = b""

    @property
    def is_remnant(self) -> bool:
        """Whether it was deleted, and stays for its forks. It is absent, but its name is taken."""
        return self.epoch is None and self.forks > 0

    @property
    def is_gone(self) -> bool:
        """Whether it is absent, and nothing need be kept of it."""
        return self.epoch is None and not self.forks

    @property
    def stored_end(self) -> int:
        """Where its chunks end. A remnant, which shows none, has that in ``seq``."""
        return self.seq if self.is_remnant else self.next_offset

    def appended(self, count: int, now: int) -> "Stream":
        return replace(
            self, next_offset=self.next_offset + count, seq=self.seq + count, updated_at=now
        )

    def revised(self, **changes: Any) -> "Stream":
        return replace(self, revision=self.revision + 1, **changes)

    def is_newer_than(self, other: "Stream") -> bool:
        """Orders two states of one name."""
        if self.id != other.id:
            return self.id > other.id
        return self.revision > other.revision or self.next_offset > other.next_offset


_STATUS: Final = Stream.__struct_fields__.index("status")
_LIFECYCLE: Final = Stream.__struct_fields__.index("lifecycle")


def stream_of(row: Iterable[Any]) -> Stream:
    """From its fields in order, as a database gives them."""
    values = list(row)
    values[_STATUS] = Status(values[_STATUS])
    values[_LIFECYCLE] = Lifecycle(values[_LIFECYCLE])
    return Stream(*values)


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


def new_epoch() -> int:
    """Random, so that a store that is restored, or rebuilt from nothing, cannot repeat one."""
    return secrets.randbits(52) + 1


class Attempt(NamedTuple):
    """Where an incarnation began, or came back."""

    offset: int
    incarnation: int


#: An offset, and when the chunks from there on were committed.
Stamp = tuple[int, int]


class Change(Struct, gc=False):
    """All that one transaction did to one stream. A name that it used again has a second."""

    before: Stream
    stream: Stream
    batches: list[Batch]
    #: The attempts that began, each with the key that opened it.
    attempts: tuple[tuple[Attempt, str | None], ...] = ()
    #: For imported chunks, which have times of their own.
    stamps: tuple[Stamp, ...] = ()

    def attempt_rows(self) -> list[tuple[int, int, int, int, str | None]]:
        """Each with the stream's id, its number, its offset, its incarnation and its key."""
        id, first = self.stream.id, self.stream.attempts - len(self.attempts) + 1
        return [(id, n, *attempt, key) for n, (attempt, key) in enumerate(self.attempts, first)]


class Record(NamedTuple):
    collection: str
    id: str
    #: Above 0, and for its writer to compare.
    version: int
    value: bytes
    #: A time, or any other rank, by which a collection's records can be had in order.
    due_at: int | None = None


RecordKey = tuple[str, str]
#: By collection and id, records that are written, or with None deleted.
Written = dict[str, dict[str, Record | None]]
