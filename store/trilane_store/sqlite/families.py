"""Making forks and their sources agree again, in a salvage that may have lost some of either."""

import sqlite3
from collections import Counter
from typing import Final

from msgspec.structs import replace

from .. import lineage
from ..model import Stream
from . import segments
from .database import for_rows

_KEYS: Final = "SELECT id FROM records WHERE collection = ?"
_FORGET: Final = "DELETE FROM records WHERE collection = ? AND id = ?"
_WITHIN: Final = f"""SELECT {segments.COLUMNS} FROM segments
    WHERE stream = ? AND end_offset > ? AND end_offset - count < ? ORDER BY end_offset"""


def _copy_inherited(database: sqlite3.Connection, fork: Stream) -> None:
    """What is erased or lost is left as a hole."""
    for start, share in lineage.spans(fork):
        span = max(start, fork.first_offset), share.stop
        found = [] if share.erased else database.execute(_WITHIN, (share.owner, *span))
        for row in found:
            batch = segments.to_batch(row).cut(*span)
            rows = list(segments.to_rows(fork.id, [batch], segments.stamps_of(row)))
            for statement in for_rows(segments.INSERT, rows):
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
    forks: Counter[str] = Counter()
    mended = []
    for stream in reversed(found):
        if stream.epoch is None and not forks[stream.name]:
            continue
        if stream.name in cut_off:
            losses.append(f"stream {stream.name!r} is no longer a fork, and has a copy of its own")
            _copy_inherited(database, stream)
            stream = replace(stream, source=None, inherited=b"")
        elif stream.source:
            forks[stream.source] += 1
            keys.remove(lineage.fork_key(by_name[stream.source].id, stream.name))
        count = forks[stream.name]
        mended.append(replace(stream, forks=count, pinned=stream.pinned if count else b""))
    database.executemany(_FORGET, [(lineage.FORKS, key) for key in keys])
    return mended[::-1]
