"""Deleting or trimming a stream, for whatever reason, along with what is kept about it."""

from typing import Final

from trilane_store import lineage, rules
from trilane_store.model import Record, Stream
from trilane_store.view import View

from . import forks
from .tables import Table

#: By stream id and a newline first: what its writers over HTTP have got to.
WRITERS: Final = "writers"
#: By stream id, the name of one that may be due to expire.
EXPIRIES: Final = Table("expiries", str)
#: The ids of deleted streams whose writers are yet to be forgotten.
LEFTOVERS: Final = Table("leftovers", bool)

_STEP: Final = 128


async def delete(view: View, stream: Stream) -> Stream:
    left = view.move(stream, rules.delete(stream))
    if stream.expires_at is not None:
        EXPIRIES.delete(view, str(stream.id))
    if await view.records(WRITERS, f"{stream.id}\n", "", 1):
        LEFTOVERS.put(view, str(stream.id), True, view.now)
    if left.is_remnant:
        await forks.plan_review(view, left)
    else:
        await forks.detach(view, stream)
    return left


async def trim(view: View, stream: Stream, before: int) -> Stream:
    if stream.first_offset < min(before, lineage.own_from(stream)):
        await forks.plan_review(view, stream)
    return view.move(stream, rules.trim(stream, before))


async def clear_away(view: View, record: Record) -> None:
    found = await view.records(WRITERS, f"{record.id}\n", "", _STEP)
    for writer in found:
        view.delete(WRITERS, writer.id)
    if len(found) < _STEP:
        LEFTOVERS.delete(view, record.id)
