"""Forks: streams that begin with another's chunks, without a copy of them."""

from collections.abc import AsyncIterator
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from trilane_protocol.errors import Code, Refusal
from trilane_store import lineage, rules
from trilane_store.model import Stream
from trilane_store.reader import Reader
from trilane_store.view import View

from .tables import Table

#: Of the streams that one fork has chunks from, and of the ranges erased among them.
MAX_SHARES: Final = 1000


class Fork(Struct):
    name: str
    id: int
    #: Its chunks before this offset are its source's, or in part a copy of one.
    reach: int
    #: The offset and sub-offset that were asked for.
    asked: tuple[int, int]


#: By the source's id and the fork's name.
FORKS: Final = Table("forks", Fork)


def _key(source: Stream, name: str) -> str:
    return f"{source.id}\n{name}"


def inheriting(new: Stream, source: Stream, offset: int) -> Stream:
    """A stream that is about to be created, as a fork at an offset."""
    if len(lineage.shares(source)) >= MAX_SHARES:
        raise Refusal(Code.INVALID, f"a fork inherits from up to {MAX_SHARES} streams")
    return replace(
        new,
        source=source.name,
        inherited=lineage.passed_on(source, offset),
        first_offset=source.first_offset,
        next_offset=offset,
        attempt_offset=offset,
        erasures=source.erasures,
    )


def attach(view: View, source: Stream, fork: Stream, reach: int, asked: tuple[int, int]) -> None:
    view.move(source, rules.gain_fork(source, lineage.own_from(fork)))
    FORKS.put(view, _key(source, fork.name), Fork(fork.name, fork.id, reach, asked))


async def detach(view: View, fork: Stream) -> None:
    """The fork is gone, and so is each deleted source that only it has kept."""
    while fork.source and await origin(view, fork):
        source = await view.stream(fork.source)
        FORKS.delete(view, _key(source, fork.name))
        after = view.move(source, rules.lose_fork(source))
        if after.epoch or after.forks:
            return
        fork = source


async def origin(reader: Reader, fork: Stream) -> Fork | None:
    if fork.source is None:
        return None
    return await FORKS.get(reader, _key(await reader.stream(fork.source), fork.name))


async def of(reader: Reader, source_id: int) -> AsyncIterator[Fork]:
    after = ""
    while records := await reader.records(FORKS.name, f"{source_id}\n", after, 500):
        for record in records:
            yield FORKS.value(record)
        after = records[-1].id
