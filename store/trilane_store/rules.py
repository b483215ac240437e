"""Who may write what to a stream, as pure functions that every backend shares.

A rule takes a stream's state and a request. It returns the state afterwards, or raises
``Refusal``. It knows nothing of storage, clocks or other streams.
"""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from trilane_protocol import content
from trilane_protocol.batches import Batch
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.limits import MAX_INTEGER
from trilane_protocol.requests import Checkpoint, End, Open, Produce
from trilane_protocol.states import DEFAULT_CONTENT_TYPE, ENDINGS, Lifecycle, Status

from . import lineage
from .model import Stream

_ABANDONED: Final = Status.ABANDONED


def stored_seq(stream: Stream, incarnation: int) -> int:
    """How many chunks are stored of the current incarnation, or of one yet to begin."""
    return stream.seq if incarnation == stream.incarnation else 0


def check_epoch(stream: Stream, epoch: int | None) -> None:
    if epoch is not None and epoch != stream.epoch:
        raise Refusal(Code.CONFLICT, "the stream was deleted or replaced: its epoch has changed")


def _for_producer(refusal: Refusal, stream: Stream, incarnation: int | None) -> Refusal:
    """It may be the last that a producer hears, so it says if that producer was to stop."""
    if incarnation is not None and incarnation == stream.cancelled:
        refusal.details["cancelled"] = True
    return refusal


def fenced(stream: Stream, incarnation: int | None) -> Refusal:
    message = f"incarnation {stream.incarnation} has taken over the stream"
    return _for_producer(Refusal(Code.FENCED, message), stream, incarnation)


def _sequence_gap(stream: Stream, seq: int) -> Refusal:
    message = f"seq is {seq}, but {stream.seq} chunks of this incarnation are stored"
    return Refusal(Code.SEQUENCE_GAP, message, seq=stream.seq)


def _ended(stream: Stream) -> Refusal:
    message = f"this incarnation has ended as {stream.status}; a higher one can reopen the stream"
    if stream.closed:
        message = "the stream was closed for good, over HTTP; use another name"
    return _for_producer(Refusal(Code.ENDED, message, seq=stream.seq), stream, stream.incarnation)


def come_back(stream: Stream, now: int) -> Stream:
    """The producer is there. If it had been given up for lost, it carries on where it was."""
    if stream.status is not Status.ABANDONED:
        return stream
    return stream.revised(status=Status.OPEN, attempts=stream.attempts + 1, updated_at=now)


def _enter(stream: Stream, incarnation: int, now: int, key: str | None = None) -> Stream:
    """Pass the fence. A higher incarnation begins an attempt, which reopens an ended stream."""
    if incarnation == stream.incarnation:
        return come_back(stream, now)
    if incarnation < stream.incarnation:
        raise fenced(stream, incarnation)
    if stream.closed:
        raise _ended(stream)
    return stream.revised(
        status=Status.OPEN,
        exit_code=None,
        incarnation=incarnation,
        key=key,
        seq=0,
        attempts=stream.attempts + 1,
        attempt_offset=stream.next_offset,
        takes_input=0,
        cancel_at=None,
        updated_at=now,
    )


def content_type_of(stream: Stream, wanted: str | None) -> str:
    """It is set once."""
    if stream.status is Status.ABSENT:
        return wanted or stream.content_type
    if wanted and content.essence(wanted) != content.essence(stream.content_type):
        raise Refusal(Code.CONFLICT, f"the stream's content type is {stream.content_type}")
    return stream.content_type


def _lifecycle(stream: Stream, wanted: Lifecycle | None) -> Lifecycle:
    kept = stream.status is not Status.ABSENT and stream.lifecycle is Lifecycle.LONG_LIVED
    if kept and wanted is Lifecycle.EPHEMERAL:
        raise Refusal(Code.CONFLICT, "the stream is long-lived, and cannot become ephemeral")
    return wanted or stream.lifecycle


def open_stream(stream: Stream, request: Open, key_was_used: bool, now: int) -> Stream:
    check_epoch(stream, request.epoch)
    incarnation = request.incarnation
    if incarnation is not None and incarnation < stream.incarnation:
        raise fenced(stream, incarnation)
    if request.key == stream.key:
        if incarnation not in (None, stream.incarnation):
            raise Refusal(Code.CONFLICT, f"this key opened incarnation {stream.incarnation}")
        return come_back(stream, now)
    if key_was_used:
        raise fenced(stream, incarnation)
    if incarnation == stream.incarnation:
        raise Refusal(Code.CONFLICT, f"incarnation {incarnation} is in use by another producer")
    if incarnation is None:
        incarnation = max(stream.incarnation, 0) + 1
        if incarnation > MAX_INTEGER:
            raise Refusal(Code.LIMIT, "the stream is at the highest incarnation; use a new name")
    return replace(
        _enter(stream, incarnation, now, request.key),
        content_type=content_type_of(stream, request.content_type),
        takes_input=int(request.takes_input),
        lifecycle=_lifecycle(stream, request.lifecycle),
        meta=request.meta or stream.meta,
    )


def admit(stream: Stream, request: Produce, now: int) -> tuple[Stream, list[Batch]]:
    """The admit rule. Also returns the chunks that are new, at their offsets."""
    if request.epoch is not None:
        check_epoch(stream, request.epoch)
    if request.incarnation != stream.incarnation or stream.status is _ABANDONED:
        stream = _enter(stream, request.incarnation, now)
    # How many of the request's chunks are stored already. Below zero, some are missing.
    overlap = 0 if request.seq is None else stream.seq - request.seq
    admitted = []
    offset = stream.next_offset
    for batch in request.batches:
        if overlap >= batch.count:
            overlap -= batch.count
            continue
        if overlap > 0:
            batch, overlap = batch.cut(batch.offset + overlap, batch.end), 0
        admitted.append(Batch(offset, batch.count, batch.body))
        offset += batch.count
    if admitted and stream.status in ENDINGS:
        raise _ended(stream)
    if overlap < 0:
        raise _sequence_gap(stream, stream.seq - overlap)
    if admitted:
        if stream.content_type != DEFAULT_CONTENT_TYPE:
            content.check(stream.content_type, admitted)
        stream = stream.appended(offset - stream.next_offset, now)
    return stream, admitted


def admits_request(incarnation: int, seq: int, stored_incarnation: int, stored: int) -> bool:
    """The admit rule for a producer that numbers its requests: whether this one is new."""
    state = Stream("", seq=stored, incarnation=stored_incarnation, status=Status.OPEN)
    return bool(admit(state, Produce("", incarnation, seq, [Batch(seq, 1, b"")]), 0)[1])


def end(stream: Stream, request: End, now: int) -> Stream:
    check_epoch(stream, request.epoch)
    stream = _enter(stream, request.incarnation, now)
    if request.seq != stream.seq:
        raise _sequence_gap(stream, request.seq)
    if stream.status not in ENDINGS:
        return stream.revised(status=request.status, exit_code=request.exit_code, updated_at=now)
    late = stream.cancel_at is not None and stream.status is request.status is Status.CANCELLED
    if (stream.status, stream.exit_code) != (request.status, request.exit_code) and not late:
        raise _ended(stream)
    return stream


def append(
    stream: Stream, batches: Sequence[Batch], head: int | None, content_type: str | None, now: int
) -> tuple[Stream, list[Batch]]:
    """Add chunks that are no producer's. They pass no fence, and count in no producer's seq."""
    if head not in (None, stream.next_offset):
        message = f"the head of stream {stream.name!r} is at {stream.next_offset}"
        raise Refusal(Code.CONFLICT, message, offset=stream.next_offset)
    if stream.status in ENDINGS:
        raise Refusal(Code.ENDED, f"stream {stream.name!r} has ended as {stream.status}")
    placed, offset = [], stream.next_offset
    for batch in batches:
        placed.append(Batch(offset, batch.count, batch.body))
        offset += batch.count
    content_type = content_type_of(stream, content_type)
    if placed and stream.status is Status.OPEN and stream.incarnation < 0:
        # With no producer its seq means nothing, so this can be a plain append, which is cheaper.
        return stream.appended(offset - stream.next_offset, now), placed
    after = stream.revised(
        status=Status.OPEN, content_type=content_type, next_offset=offset, updated_at=now
    )
    return after, placed


def close(stream: Stream, status: Status, now: int) -> Stream:
    """An ending that is not its producer's."""
    return stream.revised(status=status, updated_at=now)


def close_for_good(stream: Stream, now: int) -> Stream:
    """An ending that it has stands, unless that is only a guess that its producer is gone."""
    if stream.closed:
        return stream
    endings = {Status.OPEN: Status.COMPLETED, _ABANDONED: Status.FAILED}
    return stream.revised(
        status=endings.get(stream.status, stream.status), closed=1, updated_at=now
    )


def check_name_is_free(stream: Stream) -> None:
    if stream.is_remnant:
        message = "a stream of this name was deleted, and the name is taken until its forks are too"
        raise Refusal(Code.CONFLICT, f"{message}, and theirs; `trilane ls --json` has forkedFrom")


def check_exists(stream: Stream) -> None:
    if stream.status is Status.ABSENT:
        raise Refusal(Code.NOT_FOUND, "there is no such stream")


def check_checkpoint(stream: Stream, request: Checkpoint) -> None:
    check_exists(stream)
    check_epoch(stream, request.epoch)
    if request.offset > stream.next_offset:
        raise Refusal(Code.INVALID, f"'offset' is past the stream's head, {stream.next_offset}")


def trim(stream: Stream, before: int) -> Stream:
    check_exists(stream)
    before = min(before, stream.next_offset)
    return stream.revised(first_offset=before) if before > stream.first_offset else stream


def delete(stream: Stream) -> Stream:
    check_exists(stream)
    return _deleted(stream)


def _deleted(stream: Stream) -> Stream:
    """What is left is an absent stream that still sorts after the one it replaces."""
    left = Stream(stream.name, id=stream.id, revision=stream.revision + 1)
    if not stream.forks:
        return left
    kept = {field: getattr(stream, field) for field in ("source", "inherited", "forks", "pinned")}
    return replace(left, seq=stream.stored_end, **kept)


def gain_fork(stream: Stream, needs: list[lineage.Span]) -> Stream:
    pinned = lineage.pins([*lineage.pinned(stream), *needs])
    return stream.revised(forks=stream.forks + 1, pinned=pinned)


def lose_fork(stream: Stream) -> Stream:
    """A remnant goes with its last."""
    if stream.forks > 1:
        return stream.revised(forks=stream.forks - 1)
    after = stream.revised(forks=0, pinned=b"")
    return _deleted(after) if stream.is_remnant else after
