"""What can be asked over HTTP, in the Durable Streams protocol. To delete is ``admin.Delete``."""

from enum import Enum
from typing import NamedTuple

from msgspec import Struct


class Place(NamedTuple):
    """An offset token. The epoch 0 stands for any."""

    offset: int
    epoch: int


class Branch(NamedTuple):
    """Where a fork leaves its source: at a place or the head, and so many bytes or messages on."""

    source: str
    place: Place | None
    beyond: int


class Numbered(NamedTuple):
    """An idempotent producer's request."""

    producer: str
    incarnation: int
    seq: int


class Live(Enum):
    LONG_POLL = "long-poll"
    SSE = "sse"


class Create(Struct, gc=False):
    stream: str
    content_type: str | None
    closed: bool = False
    ttl: int | None = None
    expires_at: int | None = None
    branch: Branch | None = None


class Post(Struct, gc=False):
    stream: str
    #: As it was given. Without a body it does not count.
    content_type: str | None
    closed: bool = False
    numbered: Numbered | None = None
    #: Must sort after the stream's last.
    order: bytes | None = None


class Head(Struct, gc=False):
    stream: str


class Read(Struct, gc=False):
    stream: str
    #: None for the head.
    place: Place | None
    #: Whether no offset was given, so that all there is comes in one response.
    whole: bool = False
    live: Live | None = None
    cursor: int = 0
    #: Whether events should carry base64, whatever the content type.
    base64: bool = False
    #: Whether this is an ``EventSource`` that comes back after the last event of all.
    told_closed: bool = False
