"""What the server's answers are turned into."""

from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from trilane_protocol.fields import Payload


def time_of(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


class StreamInfo(NamedTuple):
    """Of a stream that a watch has seen deleted, only the name and the status are set."""

    stream: str
    status: str
    exit_code: int | None = None
    first_offset: int = 0
    next_offset: int = 0
    epoch: int | None = None
    #: The latest attempt, unless only commits have written it, and the offset at which it began.
    incarnation: int | None = None
    attempt_offset: int = 0
    input: bool = False
    lifecycle: str | None = None
    content_type: str | None = None
    meta: dict[str, Any] | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    #: Whether it was closed over HTTP, so that no retry can reopen it.
    closed: bool = False
    expires_at: datetime | None = None
    forked_from: str | None = None
    fork_offset: int | None = None

    @classmethod
    def from_wire(cls, entry: Payload) -> Self:
        if "epoch" not in entry:
            return cls(entry["stream"], entry["status"])
        return cls(
            entry["stream"],
            entry["status"],
            entry.get("exitCode"),
            entry["firstOffset"],
            entry["nextOffset"],
            entry["epoch"],
            entry["incarnation"],
            entry["attemptOffset"],
            entry["input"],
            entry["lifecycle"],
            entry["contentType"],
            entry["meta"],
            time_of(entry["createdAt"]),
            time_of(entry["updatedAt"]),
            entry["closed"],
            entry["expiresAt"] and time_of(entry["expiresAt"]),
            entry["forkedFrom"],
            entry["forkOffset"],
        )


class Record(NamedTuple):
    id: str
    #: It rises with each write. 0 means that there is no such record.
    version: int
    value: Any

    @classmethod
    def from_wire(cls, entry: Payload) -> Self:
        return cls(entry["record"], entry["version"], entry.get("value"))


class Cursor(NamedTuple):
    offset: int
    #: None if it was never saved.
    epoch: int | None
    failed_at: int | None
    error: str | None


class Message(NamedTuple):
    inbox: str
    number: int
    body: Any
    sender: str | None
    id: str | None
    sent_at: datetime
    repeatable: bool
    #: How many have failed, and the last one's error.
    attempts: int
    error: str | None

    @classmethod
    def from_wire(cls, entry: Payload) -> Self:
        head = entry["inbox"], entry["number"], entry["body"], entry["sender"], entry["messageId"]
        sent_at = time_of(entry["sentAt"])
        return cls(*head, sent_at, entry["repeatable"], entry["attempts"], entry["error"])


class Sent(NamedTuple):
    inbox: str
    number: int
    #: Whether this sender had sent this id before. The number is then the first one's.
    duplicate: bool = False


class Receipt(NamedTuple):
    #: ``queued``, ``delayed``, ``poisoned``, ``in-doubt`` or ``acked``.
    state: str
    value: Any
    error: str | None


class Committed(NamedTuple):
    #: Of its entry in the stream ``$commits``.
    offset: int
    #: One for each step, as on the wire.
    results: list[Payload]
    #: Whether its key was known, and these are the results from the first time.
    repeated: bool


class LeaseInfo(NamedTuple):
    name: str
    generation: int
    holder: str | None
    expires_at: datetime


class Input(NamedTuple):
    """Text or keystrokes, or else the rows and columns of a terminal."""

    number: int
    text: str | None
    size: tuple[int, int] | None
    sender: str | None


class Agent(NamedTuple):
    instance: str
    identity: str
    address: str
    connected: bool
    last_seen: datetime
    capability: dict[str, Any]
    streams: list[str]


class Viewer(NamedTuple):
    stream: str
    identity: str
    address: str
    lane: str
    offset: int
    #: How many stored chunks it has yet to be sent.
    lag: int


class Window(NamedTuple):
    """A rule of retention, for one stream or for a prefix."""

    stream: str | None
    prefix: str | None
    age: float | None
    bytes: int | None


class Erased(NamedTuple):
    offsets: range
    #: If the stream is a fork: the sources that keep some of them until erased too.
    kept_in: list[str]
