"""POST, as a procedure: appending, closing, and telling a retry from a new request."""

from http import HTTPStatus
from typing import Final

from msgspec import Struct

from trilane_protocol.batches import Batch
from trilane_protocol.durable import Numbered, Post
from trilane_protocol.errors import Code, Refusal
from trilane_store import rules
from trilane_store.model import Stream
from trilane_store.view import View

from ...coordination import expiry
from ...coordination.deletion import WRITERS
from ...coordination.tables import Table
from . import replies
from .failures import Failure, check_there
from .replies import Reply


class Writer(Struct, array_like=True, gc=False):
    incarnation: int = -1
    #: How many of this incarnation's requests are stored.
    count: int = 0
    #: Whether the last of them closed the stream.
    closed: bool = False


#: After the stream's id: by producer, and under the empty name the last Stream-Seq.
_PRODUCERS: Final = Table(WRITERS, Writer)
_ORDER: Final = Table(WRITERS, bytes)


def _is_new(numbered: Numbered, writer: Writer) -> bool:
    _, incarnation, seq = numbered
    try:
        return rules.admits_request(incarnation, seq, writer.incarnation, writer.count)
    except Refusal as refusal:
        if refusal.code is Code.FENCED:
            message = f"epoch {writer.incarnation} of this producer has taken over"
            latest = b"producer-epoch", b"%d" % writer.incarnation
            raise Failure(HTTPStatus.FORBIDDEN, Code.FENCED, message, latest) from None
        if incarnation > writer.incarnation >= 0:
            raise Refusal(Code.INVALID, "a new Producer-Epoch starts at Producer-Seq 0") from None
        raise Failure(
            HTTPStatus.CONFLICT,
            Code.SEQUENCE_GAP,
            f"Producer-Seq is {seq}, but {writer.count} is due",
            (b"producer-expected-seq", b"%d" % writer.count),
            (b"producer-received-seq", b"%d" % seq),
        ) from None


def _done(view: View, stream: Stream, writer: Writer | None, appended: bool = False) -> Reply:
    headers = replies.at_head(stream)
    if stream.ttl is not None:
        view.move(stream, expiry.renewed(stream, view.now))
    if writer is None:
        return Reply(204, headers)
    headers.append((b"producer-epoch", b"%d" % writer.incarnation))
    headers.append((b"producer-seq", b"%d" % (writer.count - 1)))
    return Reply(200 if appended else 204, headers)


async def _check_order(view: View, stream: Stream, order: bytes) -> None:
    last = await _ORDER.get(view, key := f"{stream.id}\n")
    if last is not None and order <= last:
        raise Refusal(Code.CONFLICT, "Stream-Seq must sort after the last one, byte by byte")
    _ORDER.put(view, key, order)


async def post(view: View, stream: Stream, request: Post, body: list[Batch] | Refusal) -> Reply:
    check_there(stream)
    writer = None
    if numbered := request.numbered:
        key = f"{stream.id}\n{numbered.producer}"
        writer = await _PRODUCERS.get(view, key) or Writer()
        if writer.closed and writer == Writer(numbered.incarnation, numbered.seq + 1, True):
            return _done(view, stream, writer)
    if body:
        if replies.is_closed(stream):
            message = "the stream is closed"
            raise Failure(HTTPStatus.CONFLICT, Code.ENDED, message, *replies.at_head(stream))
        rules.content_type_of(stream, request.content_type)
    elif stream.closed:
        return _done(view, stream, None)
    if isinstance(body, Refusal):
        raise body
    if numbered and writer:
        if not _is_new(numbered, writer):
            return _done(view, stream, writer)
        writer = Writer(numbered.incarnation, numbered.seq + 1, request.closed)
        _PRODUCERS.put(view, key, writer)
    if request.order is not None:
        await _check_order(view, stream, request.order)
    after, batches = rules.append(stream, body, None, None, view.now) if body else (stream, [])
    if request.closed:
        after = rules.close_for_good(after, view.now)
    return _done(view, view.move(stream, after, batches), writer, bool(batches))
