"""What a client may ask: one class per request, and the parser that checks each field."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from . import fields, frames
from .batches import Batch, pack
from .errors import Code, Refusal
from .fields import Payload, RequestId, integer, invalid, name, optional
from .frames import Family, Lane
from .limits import MAX_LIST_LENGTH
from .states import PRODUCER_ENDINGS, Lifecycle, Status


@dataclass(slots=True)
class Open:
    stream: str
    key: str
    incarnation: int | None = None
    epoch: int | None = None
    lifecycle: Lifecycle | None = None
    content_type: str | None = None
    meta: bytes | None = None
    id: RequestId = None


@dataclass(slots=True)
class Produce:
    stream: str
    incarnation: int
    #: None from a base producer, whose chunks go after whatever is stored.
    seq: int | None
    #: Numbered from ``seq``.
    batches: list[Batch] = field(repr=False)
    epoch: int | None = None
    id: RequestId = None


@dataclass(slots=True)
class End:
    stream: str
    incarnation: int
    seq: int
    status: Status
    exit_code: int | None = None
    epoch: int | None = None
    id: RequestId = None


@dataclass(slots=True)
class Checkpoint:
    stream: str
    cursor: str
    offset: int
    epoch: int
    id: RequestId = None


@dataclass(slots=True)
class Subscribe:
    stream: str
    offset: int | None = None
    last: int | None = None
    cursor: str | None = None
    epoch: int | None = None
    lane: Lane = Lane.BULK
    credit: int = 0
    id: RequestId = None


@dataclass(slots=True)
class Grant:
    #: None for the one budget of a base connection.
    stream: str | None
    credit: int
    id: RequestId = None


@dataclass(slots=True)
class Unsubscribe:
    stream: str
    id: RequestId = None


@dataclass(slots=True)
class ListStreams:
    prefix: str
    after: str
    limit: int
    id: RequestId = None
    stream: None = None


@dataclass(slots=True)
class Ping:
    id: RequestId = None
    stream: None = None


@dataclass(slots=True)
class Presence:
    """A register, heartbeat or deregister."""

    family: int
    instance: str
    id: RequestId = None
    stream: None = None


Write = Open | Produce | End | Checkpoint
Request = Write | Subscribe | Grant | Unsubscribe | ListStreams | Ping | Presence

_LANES: Final = {"bulk": Lane.BULK, "interactive": Lane.INTERACTIVE}
_LIFECYCLES: Final = {str(lifecycle): lifecycle for lifecycle in Lifecycle}
_ENDINGS: Final = {str(status): status for status in PRODUCER_ENDINGS}
_PRESENCE: Final = (Family.REGISTER, Family.HEARTBEAT, Family.DEREGISTER)
_RELAY: Final = int(Family.RELAY)


def _writable_stream(payload: Payload) -> str:
    stream = name(payload, "stream")
    if stream[0] == "$":
        raise Refusal(Code.FORBIDDEN, "stream names that start with $ belong to the server")
    return stream


def _open(payload: Payload, id: RequestId) -> Open:
    return Open(
        _writable_stream(payload),
        name(payload, "key"),
        optional(integer, payload, "incarnation"),
        fields.epoch(payload),
        fields.choice(payload, "lifecycle", _LIFECYCLES) if "lifecycle" in payload else None,
        optional(fields.media_type, payload, "contentType"),
        optional(fields.json_object, payload, "meta"),
        id,
    )


def _produce(payload: Payload, id: RequestId) -> Produce:
    stream = _writable_stream(payload)
    incarnation = integer(payload, "incarnation")
    seq: int | None
    if "chunks" in payload:
        chunks = payload["chunks"]
        if type(chunks) is not list or not _STRING.issuperset(map(type, chunks)):
            raise invalid("chunks", "an array of strings")
        if "chunk" in payload:
            raise Refusal(Code.INVALID, "give 'chunk' or 'chunks', not both")
        seq = integer(payload, "seq")
    else:
        chunks = [payload.get("chunk")]
        if type(chunks[0]) is not str:
            raise invalid("chunk", "a string")
        seq = optional(integer, payload, "seq")
    return Produce(stream, incarnation, seq, pack(seq or 0, chunks), fields.epoch(payload), id)


_STRING: Final = frozenset({str})


def _end(payload: Payload, id: RequestId) -> End:
    return End(
        _writable_stream(payload),
        integer(payload, "incarnation"),
        integer(payload, "seq"),
        fields.choice(payload, "status", _ENDINGS),
        optional(integer, payload, "exitCode"),
        fields.epoch(payload),
        id,
    )


def _checkpoint(payload: Payload, id: RequestId) -> Checkpoint:
    return Checkpoint(
        name(payload, "stream"),
        name(payload, "cursor"),
        integer(payload, "offset"),
        integer(payload, "epoch"),
        id,
    )


def _subscribe(payload: Payload, id: RequestId) -> Subscribe:
    return Subscribe(
        name(payload, "stream"),
        optional(integer, payload, "from"),
        optional(integer, payload, "last"),
        optional(name, payload, "cursor"),
        fields.epoch(payload),
        fields.choice(payload, "lane", _LANES) if "lane" in payload else Lane.BULK,
        optional(integer, payload, "credit") or 0,
        id,
    )


def _list(payload: Payload, id: RequestId) -> ListStreams:
    limit = optional(integer, payload, "limit")
    if limit == 0:
        raise invalid("limit", "at least 1")
    return ListStreams(
        fields.name_or_empty(payload, "prefix"),
        fields.name_or_empty(payload, "after"),
        min(limit or MAX_LIST_LENGTH, MAX_LIST_LENGTH),
        id,
    )


_PARSERS: Final[dict[str, Callable[[Payload, RequestId], Request]]] = {
    "open": _open,
    "produce": _produce,
    "end": _end,
    "checkpoint": _checkpoint,
    "subscribe": _subscribe,
    "credit": lambda p, id: Grant(optional(name, p, "stream"), integer(p, "credit"), id),
    "unsubscribe": lambda p, id: Unsubscribe(name(p, "stream"), id),
    "list": _list,
    "ping": lambda p, id: Ping(id),
}


def _presence(family: int, payload: Payload) -> Presence:
    instance = name(payload, "instance")
    if family == Family.REGISTER and type(payload.get("capability")) is not dict:
        raise invalid("capability", "an object")
    return Presence(family, instance, fields.request_id(payload))


def from_payload(family: int, payload: Payload) -> Request:
    if family != _RELAY and family not in _PRESENCE:
        raise Refusal(Code.UNSUPPORTED, f"this server takes no requests of family {family}")
    if type(payload) is not dict:
        raise Refusal(Code.INVALID, "the payload must be an object")
    if family != _RELAY:
        return _presence(family, payload)
    op = payload.get("op")
    if type(op) is not str or op not in _PARSERS:
        raise invalid("op", "one of " + ", ".join(_PARSERS))
    return _PARSERS[op](payload, fields.request_id(payload))


def parse(frame: bytes | bytearray | memoryview) -> Request:
    """Decode one message. A ``Refusal`` carries its stream and id, where those could be read."""
    _, family, _, payload = frames.decode(frame)
    try:
        return from_payload(family, payload)
    except Refusal as refusal:
        if type(payload) is dict:
            if fields.is_name(payload.get("stream")):
                refusal.details["stream"] = payload["stream"]
            if fields.is_request_id(payload.get("id")):
                refusal.details["id"] = payload["id"]
        raise
