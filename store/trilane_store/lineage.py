"""What a fork has inherited. Those chunks are stored once, under the stream that wrote them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Final, NamedTuple

from msgspec import msgpack

from trilane_protocol.limits import MAX_INTEGER

from .model import Stream

#: The records of forks, by ``fork_key``.
FORKS: Final = "forks"

#: Offsets, from one up to another.
Span = tuple[int, int]


class Share(NamedTuple):
    """Each begins where the one before it stops, and the first at offset 0."""

    stop: int
    #: The id and epoch of the stream that has the chunks.
    owner: int
    epoch: int
    #: Whether they were erased from the fork, which need not mean from their owner.
    erased: bool = False


_decode: Final = lru_cache(maxsize=256)(msgpack.Decoder(tuple[Share, ...]).decode)
_decode_pins: Final = msgpack.Decoder(list[Span]).decode


def fork_key(source_id: int, name: str) -> str:
    return f"{source_id}\n{name}"


def shares(stream: Stream) -> tuple[Share, ...]:
    return _decode(stream.inherited) if stream.inherited else ()


def _packed(found: Iterable[Share]) -> bytes:
    merged: list[Share] = []
    for share in found:
        if merged and merged[-1][1:] == share[1:]:
            merged.pop()
        merged.append(share)
    return msgpack.encode(merged) if merged else b""


def spans(stream: Stream) -> list[tuple[int, Share]]:
    """Each share with its start."""
    found = shares(stream)
    return list(zip([0, *(share.stop for share in found)], found, strict=False))


def own_from(stream: Stream) -> int:
    return shares(stream)[-1].stop if stream.inherited else 0


def holder(stream: Stream, offset: int) -> Share | None:
    """The share that a chunk is in, unless it is the stream's own."""
    return next((share for share in shares(stream) if offset < share.stop), None)


def epoch_at(stream: Stream, offset: int) -> int:
    """Names the history that leads up to an offset. Up to where they part, a fork's source's."""
    found = holder(stream, offset - 1) if stream.inherited else None
    return found.epoch if found else stream.epoch or 0


def passed_on(source: Stream, offset: int) -> bytes:
    """What a fork at that offset inherits."""
    own = own_from(source), Share(offset, source.id, source.epoch or 0)
    return _packed(
        share._replace(stop=min(share.stop, offset))
        for start, share in [*spans(source), own]
        if start < offset
    )


def without(stream: Stream, start: int, stop: int) -> bytes:
    """What it inherits once these offsets are erased."""
    parts = []
    for begin, share in spans(stream):
        low, high = (min(max(edge, begin), share.stop) for edge in (start, stop))
        if begin < low:
            parts.append(share._replace(stop=low))
        if low < high:
            parts.append(share._replace(stop=high, erased=True))
        if high < share.stop:
            parts.append(share)
    return _packed(parts)


def pinned(stream: Stream) -> list[Span]:
    return _decode_pins(stream.pinned) if stream.pinned else []


def joined(found: Iterable[Span]) -> list[Span]:
    """In order, and none touching the next."""
    whole: list[Span] = []
    for start, stop in sorted(span for span in found if span[0] < span[1]):
        if whole and start <= whole[-1][1]:
            start, stop = whole[-1][0], max(stop, whole.pop()[1])
        whole.append((start, stop))
    return whole


def pins(found: Iterable[Span]) -> bytes:
    return msgpack.encode(whole) if (whole := joined(found)) else b""


def needs(fork: Stream) -> list[Span]:
    """What of its source it may read, or its own forks may."""
    shown = fork.first_offset, fork.next_offset
    return joined((start, min(stop, own_from(fork))) for start, stop in [shown, *pinned(fork)])


def unwanted(stream: Stream) -> list[Span]:
    """The offsets that neither it nor a fork of it can read any more."""
    end = stream.first_offset if stream.epoch else MAX_INTEGER
    edges = [0, *(min(edge, end) for span in pinned(stream) for edge in span), end]
    return joined(zip(edges[::2], edges[1::2], strict=True))
