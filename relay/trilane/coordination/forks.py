"""Forks: streams that begin with another's chunks, without a copy of them."""

from collections.abc import AsyncIterator
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from trilane_protocol.errors import Code, Refusal
from trilane_store import lineage, rules
from trilane_store.lineage import Span
from trilane_store.model import Record, Stream
from trilane_store.reader import Reader
from trilane_store.view import View

from .tables import Table

MAX_DEPTH: Final = 1000


class Fork(Struct):
    name: str
    id: int
    #: How many sources are above it.
    depth: int
    #: Its chunks before this offset are its source's, or in part a copy of one.
    reach: int
    #: The offset and sub-offset that were asked for.
    asked: tuple[int, int]
    #: What it and its own forks may still read of its source.
    needs: list[Span]


FORKS: Final = Table(lineage.FORKS, Fork)
#: By name, the streams that may be keeping more than their forks need, or need less of a source.
REVIEWS: Final = "fork-reviews"
#: A review goes through all of a stream's forks, so it waits for more to have changed.
_REVIEW_AFTER_MS: Final = 1000


def inheriting(new: Stream, source: Stream, offset: int) -> Stream:
    """A stream that is about to be created, as a fork at an offset."""
    return replace(
        new,
        source=source.name,
        inherited=lineage.passed_on(source, offset),
        first_offset=source.first_offset,
        next_offset=offset,
        attempt_offset=offset,
        erasures=source.erasures,
    )


async def attach(view: View, source: Stream, fork: Stream, asked: tuple[int, int]) -> None:
    above = await origin(view, source)
    if (depth := above.depth + 1 if above else 1) > MAX_DEPTH:
        raise Refusal(Code.INVALID, f"a chain of forks is up to {MAX_DEPTH} long")
    entry = Fork(fork.name, fork.id, depth, fork.next_offset, asked, lineage.needs(fork))
    view.move(source, rules.gain_fork(source, entry.needs))
    FORKS.put(view, lineage.fork_key(source.id, fork.name), entry)


async def detach(view: View, fork: Stream) -> None:
    """The fork is gone, and so is each deleted source that only it has kept."""
    while fork.source and await origin(view, fork):
        source = await view.stream(fork.source)
        FORKS.delete(view, lineage.fork_key(source.id, fork.name))
        after = view.move(source, rules.lose_fork(source))
        if after.epoch or after.forks:
            await plan_review(view, after)
            return
        fork = source


async def plan_review(view: View, stream: Stream) -> None:
    if (stream.source or stream.forks) and not await view.record(REVIEWS, stream.name):
        view.put(REVIEWS, stream.name, b"", view.now + _REVIEW_AFTER_MS)


async def review(view: View, record: Record) -> None:
    view.delete(REVIEWS, record.id)
    stream = await view.stream(record.id)
    pinned = lineage.pins([span async for fork in of(view, stream.id) for span in fork.needs])
    if pinned != stream.pinned:
        stream = view.move(stream, stream.revised(pinned=pinned))
    if (own := await origin(view, stream)) and own.needs != (needs := lineage.needs(stream)):
        source, own.needs = await view.stream(stream.source or ""), needs
        FORKS.put(view, lineage.fork_key(source.id, stream.name), own)
        await plan_review(view, source)


async def origin(reader: Reader, fork: Stream) -> Fork | None:
    if fork.source is None:
        return None
    source = await reader.stream(fork.source)
    return await FORKS.get(reader, lineage.fork_key(source.id, fork.name))


async def holders(reader: Reader, fork: Stream, start: int, stop: int) -> list[str]:
    """The sources that wrote some of a fork's chunks between these offsets, the nearest first."""
    owners = {
        share.owner for first, share in lineage.spans(fork) if first < stop and start < share.stop
    }
    names = []
    while start < stop and fork.source and (entry := await origin(reader, fork)):
        source, copied = await reader.stream(fork.source), lineage.own_from(fork)
        if start <= copied < min(stop, entry.reach):
            share = lineage.holder(source, copied)
            owners.add(share.owner if share else source.id)
        if source.id in owners:
            names.append(source.name)
        fork, stop = source, min(stop, entry.reach)
    return names


async def of(reader: Reader, source_id: int) -> AsyncIterator[Fork]:
    async for record in reader.scan(FORKS.name, lineage.fork_key(source_id, "")):
        yield FORKS.value(record)
