"""What a client may ask: one class per request, and the parser that checks each field."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Final

from msgspec import Struct

from . import fields, frames
from .batches import Batch, pack
from .errors import Code, Refusal
from .fields import Payload, RequestId, integer, invalid, name, optional
from .frames import Family, Lane
from .limits import MAX_BATCH_BYTES, MAX_LIST_LENGTH
from .states import PRODUCER_ENDINGS, Lifecycle, Status


class Open(Struct, gc=False):
    stream: str
    key: str
    incarnation: int | None = None
    epoch: int | None = None
    lifecycle: Lifecycle | None = None
    content_type: str | None = None
    meta: bytes | None = None
    id: RequestId = None


class Produce(Struct, gc=False):
    stream: str
    incarnation: int
    #: None from a base producer, whose chunks go after whatever is stored.
    seq: int | None
    #: Numbered from ``seq``.
    batches: list[Batch]
    epoch: int | None = None
    id: RequestId = None


class End(Struct, gc=False):
    stream: str
    incarnation: int
    seq: int
    status: Status
    exit_code: int | None = None
    epoch: int | None = None
    id: RequestId = None


class Checkpoint(Struct, gc=False):
    stream: str
    cursor: str
    offset: int
    epoch: int
    id: RequestId = None


class Subscribe(Struct, gc=False):
    stream: str
    offset: int | None = None
    last: int | None = None
    cursor: str | None = None
    epoch: int | None = None
    lane: Lane = Lane.BULK
    credit: int = 0
    id: RequestId = None


class Grant(Struct, gc=False):
    #: None for the one budget of a base connection.
    stream: str | None
    credit: int
    id: RequestId = None


class Unsubscribe(Struct, gc=False):
    stream: str
    id: RequestId = None


class ListStreams(Struct, gc=False):
    prefix: str
    after: str
    limit: int
    id: RequestId = None
    stream: None = None


class Ping(Struct, gc=False):
    id: RequestId = None
    stream: None = None


class Presence(Struct, gc=False):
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
#: A plain base produce has op, stream, incarnation and chunk.
_BASE_FIELDS: Final = 4
_STRING: Final = frozenset({str})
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


@lru_cache(maxsize=16_384, typed=True)
def _check_producer(stream: Any, incarnation: Any, epoch: Any, id: Any) -> None:
    """These fields are the same in all of a producer's requests, so they are checked once."""
    payload = {"stream": stream, "incarnation": incarnation, "epoch": epoch, "id": id}
    fields.request_id(payload)
    _writable_stream(payload)
    integer(payload, "incarnation")
    fields.epoch(payload)


def _produce(payload: Payload) -> Produce:
    get: Callable[[str], Any] = payload.get
    stream, incarnation, epoch, id = get("stream"), get("incarnation"), get("epoch"), get("id")
    try:
        _check_producer(stream, incarnation, epoch, id)
    except TypeError:  # An array or an object, which the cache cannot take.
        _check_producer.__wrapped__(stream, incarnation, epoch, id)
    seq: int | None
    if "chunks" in payload:
        chunks = payload["chunks"]
        if type(chunks) is not list or not _STRING.issuperset(map(type, chunks)):
            raise invalid("chunks", "an array of strings")
        if "chunk" in payload:
            raise Refusal(Code.INVALID, "give 'chunk' or 'chunks', not both")
        seq = integer(payload, "seq")
    else:
        chunks = [get("chunk")]
        if type(chunks[0]) is not str:
            raise invalid("chunk", "a string")
        seq = optional(integer, payload, "seq")
    return Produce(stream, incarnation, seq, pack(seq or 0, chunks), epoch, id)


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
    "produce": lambda p, id: _produce(p),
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


def _request(family: int, payload: Payload) -> Request:
    if family != _RELAY and family not in _PRESENCE:
        raise Refusal(Code.UNSUPPORTED, f"this server takes no requests of family {family}")
    if type(payload) is not dict:
        raise Refusal(Code.INVALID, "the payload must be an object")
    if family != _RELAY:
        return _presence(family, payload)
    op = payload.get("op")
    if op == "produce":
        return _produce(payload)
    if type(op) is not str or op not in _PARSERS:
        raise invalid("op", "one of " + ", ".join(_PARSERS))
    return _PARSERS[op](payload, fields.request_id(payload))


def _refused(refusal: Refusal, payload: object) -> Refusal:
    if type(payload) is dict:
        if fields.is_name(payload.get("stream")):
            refusal.details["stream"] = payload["stream"]
        if fields.is_request_id(payload.get("id")):
            refusal.details["id"] = payload["id"]
    return refusal.with_traceback(None)


def parse(messages: Sequence[bytes | bytearray]) -> list[Request | Refusal]:
    """Decode messages. A ``Refusal`` carries its stream and id, where those could be read.

    A base producer sends a message for each chunk. A run of those becomes one request.
    """
    parsed: list[Request | Refusal] = []
    run: _Run | None = None
    for message in messages:
        payload = None
        try:
            _, family, _, payload = frames.decode(message)
            if run and family == _RELAY and len(message) < MAX_BATCH_BYTES and run.takes(payload):
                continue
            request: Request | Refusal = _request(family, payload)
        except Refusal as refusal:
            request = _refused(refusal, payload)
        if run:
            run.close()
            run = None
        if type(request) is Produce and request.seq is None and len(messages) > 1:
            run = _Run.start(request, payload)
        parsed.append(request)
    if run:
        run.close()
    return parsed


class _Run(Struct):
    """A base produce, and the chunks of those right after it that differ in nothing else."""

    request: Produce
    chunks: list[str]

    @classmethod
    def start(cls, request: Produce, payload: Any) -> "_Run | None":
        return cls(request, []) if len(payload) == _BASE_FIELDS else None

    def takes(self, payload: Any) -> bool:
        try:
            incarnation, chunk = payload["incarnation"], payload["chunk"]
            same = payload["op"] == "produce" and payload["stream"] == self.request.stream
        except (KeyError, TypeError):
            return False
        if (
            same
            and type(incarnation) is int
            and incarnation == self.request.incarnation
            and type(chunk) is str
            and len(payload) == _BASE_FIELDS
        ):
            self.chunks.append(chunk)
            return True
        return False

    def close(self) -> None:
        self.request.batches += pack(1, self.chunks)
