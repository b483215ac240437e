"""All that a commit writes, as one statement. No I/O."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, Final, NamedTuple

from msgspec.structs import astuple

from .. import garbage, segments
from ..checksum import Row
from ..model import Change, Record, Stream, Written
from .rows import STREAM_COLUMNS, key_of, record_row
from .schema import CHANNEL

#: A segment under this size is loose at first.
_SEALED_BYTES: Final = 16 << 10

Statement = tuple[str, *tuple[Any, ...]]


class _Part(NamedTuple):
    """Its rows are sent as an array for each column, so its text is the same for any number."""

    sql: str
    types: Sequence[str]


_STREAM_TYPES: Final = tuple(
    "bytea" if kind is bytes else "bigint" if kind in (int, int | None) else "text"
    for kind in Stream.__annotations__.values()
)
_NEW_VALUES: Final = ", ".join(f"excluded.{field}" for field in Stream.__struct_fields__)
_APPENDS: Final = _Part(
    """UPDATE streams SET (next_offset, seq, updated_at) = (u.head, u.count, u.at)
    FROM {} u (stream, head, count, at) WHERE name = u.stream""",
    ("text", *["bigint"] * 3),
)
_STREAMS: Final = _Part(
    f"""INSERT INTO streams ({STREAM_COLUMNS}) SELECT * FROM {{}}
    ON CONFLICT (name) DO UPDATE SET ({STREAM_COLUMNS}) = ({_NEW_VALUES})""",
    _STREAM_TYPES,
)
_NO_STREAMS: Final = _Part("DELETE FROM streams USING {} u (gone) WHERE name = gone", ("text",))
_ATTEMPTS: Final = _Part("INSERT INTO attempts SELECT * FROM {}", (*["bigint"] * 4, "text"))
_NO_ATTEMPTS: Final = _Part("DELETE FROM attempts USING {} u (id) WHERE stream = id", ("bigint",))
_SEGMENTS: Final = _Part(
    "INSERT INTO segments SELECT * FROM {}", (*["bigint"] * 5, "bytea", "bytea", "bigint")
)
_RECORDS: Final = _Part(
    """INSERT INTO records SELECT * FROM {} ON CONFLICT (collection, key) DO UPDATE
    SET (version, value, due_at) = (excluded.version, excluded.value, excluded.due_at)""",
    ("text", "bytea", "bytea", "bigint", "bytea", "bigint"),
)
_NO_RECORDS: Final = _Part(
    "DELETE FROM records USING {} u (c, k) WHERE collection = c AND key = k", ("text", "bytea")
)
_LOG: Final = _Part("INSERT INTO log SELECT * FROM {}", (*["bigint"] * 5, "bytea"))


@lru_cache(maxsize=512)
def _sql(parts: tuple[_Part, ...], hint: str | None) -> str:
    clauses, used = [], 0
    for index, (sql, types) in enumerate(parts):
        arrays = ", ".join(f"${used + n}::{kind}[]" for n, kind in enumerate(types, 1))
        clauses.append(f"part{index} AS ({sql.format(f'unnest({arrays})')})")
        used += len(types)
    last = f"pg_notify('{CHANNEL}', '{hint}')" if hint else "1"
    return f"WITH {', '.join(clauses)} SELECT {last}"


def _statement(rows: dict[_Part, list[Row]], hint: str | None = None) -> Statement:
    parts = tuple(part for part in rows if rows[part])
    return _sql(parts, hint), *[one for part in parts for one in zip(*rows[part], strict=True)]


def sealed(rows: Iterable[Row]) -> Statement:
    return _statement({_SEGMENTS: [(*row, None) for row in rows]})


def commit(changes: Collection[Change], written: Written, entry: Row, node: int) -> Statement:
    """No two parts touch one row, since they run in no order."""
    now = entry[4]
    rows: dict[_Part, list[Row]] = {
        part: [] for part in (_APPENDS, _STREAMS, _NO_STREAMS, _ATTEMPTS, _NO_ATTEMPTS, _SEGMENTS)
    }
    #: By name, since one that was deleted may have been used again.
    revised: dict[str, Stream] = {}
    kept: list[Record] = []
    for change in changes:
        stream = change.stream
        for row in segments.of_change(change, now):
            rows[_SEGMENTS].append((*row, now if row[3] < _SEALED_BYTES else None))
        if stream.revision == change.before.revision:
            rows[_APPENDS].append((stream.name, stream.next_offset, stream.seq, stream.updated_at))
            continue
        revised[stream.name] = stream
        rows[_ATTEMPTS] += change.attempt_rows()
        if stream.is_gone:
            rows[_NO_ATTEMPTS].append((stream.id,))
        if note := garbage.left_by(change):
            kept.append(note)
    rows[_STREAMS] = [astuple(stream) for stream in revised.values() if not stream.is_gone]
    rows[_NO_STREAMS] = [(name,) for name, stream in revised.items() if stream.is_gone]
    rows[_NO_RECORDS] = []
    for collection, records in written.items():
        kept += filter(None, records.values())
        rows[_NO_RECORDS] += [(collection, key_of(id)) for id in records if not records[id]]
    return _statement(rows | {_RECORDS: list(map(record_row, kept)), _LOG: [entry]}, str(node))
