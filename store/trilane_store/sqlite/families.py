"""Making forks and their sources agree again, in a salvage that may have lost some of either."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Final

from msgspec.structs import replace

from trilane_protocol.batches import Batch

from .. import lineage, segments
from ..model import Stream
from . import segment_sql
from .database import for_rows

_KEYS: Final = "SELECT id FROM records WHERE collection = ?"
_FORGET: Final = "DELETE FROM records WHERE collection = ? AND id = ?"
_WITHIN: Final = f"""SELECT {segments.COLUMNS} FROM segments
    WHERE stream = ? AND end_offset > ? AND end_offset - count < ? ORDER BY end_offset"""


def _copy_inherited(database: sqlite3.Connection, fork: Stream) -> None:
    """What is lost is left as a hole."""
    for first, share in lineage.spans(fork):
        start, stop = max(first, fork.first_offset), share.stop
        if start >= stop:
            continue
        parts: Iterable[tuple[Batch, bytes]] = (
            (segments.to_batch(row).cut(start, stop), segments.stamps_of(row))
            for row in database.execute(_WITHIN, (share.owner, start, stop))
        )
        if share.erased:
            parts = [(Batch(start, stop - start, b""), segments.STAMP.pack(start, fork.created_at))]
        for batch, stamps in parts:
            rows = list(segments.to_rows(fork.id, [batch], stamps))
            for statement in for_rows(segment_sql.INSERT, rows):
                database.execute(*statement)


def mend(database: sqlite3.Connection, found: list[Stream], losses: list[str]) -> list[Stream]:
    """``found`` is by id. A fork that is cut off from a source gets a copy of what it shared."""
    keys = {key for (key,) in database.execute(_KEYS, (lineage.FORKS,))}
    by_name = {stream.name: stream for stream in found}
    cut_off: set[str] = set()
    for stream in found:
        if stream.source is None:
            continue
        source = by_name.get(stream.source)
        if (
            not source
            or source.name in cut_off
            or lineage.fork_key(source.id, stream.name) not in keys
        ):
            cut_off.add(stream.name)
    needs: defaultdict[str, list[list[lineage.Span]]] = defaultdict(list)
    mended = []
    for stream in reversed(found):
        forks = needs[stream.name]
        if stream.epoch is None and not forks:
            continue
        stream = replace(stream, forks=len(forks), pinned=lineage.pins(chain(*forks)))
        if stream.name in cut_off:
            losses.append(
                f"stream {stream.name!r} is no longer a fork of {stream.source!r}, and has a copy "
                "that no erasure there reaches, not even one that was under way; erase it itself"
            )
            _copy_inherited(database, stream)
            stream = replace(stream, source=None, inherited=b"")
        elif stream.source:
            needs[stream.source].append(lineage.needs(stream))
            keys.remove(lineage.fork_key(by_name[stream.source].id, stream.name))
        mended.append(stream)
    database.executemany(_FORGET, [(lineage.FORKS, key) for key in keys])
    return mended[::-1]
