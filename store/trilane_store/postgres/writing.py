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
    """Its rows are sent as an array for each column, so its text is the same for any number.

    The text can name them all as a table, and then each by itself.
    """

    sql: str
    types: Sequence[str]


_STREAM_TYPES: Final = tuple(
    "bytea" if kind is bytes else "bigint" if kind in (int, int | None) else "text"
    for kind in Stream.__annotations__.values()
)
_NEW_VALUES: Final = ", ".join(f"excluded.{field}" for field in Stream.__struct_fields__)
# None of these is a join, whose plan for a small table would be kept when that has grown.
#: The ids are sorted, so each row finds its place in the arrays by bisection.
_APPENDS: Final = _Part(
    """UPDATE streams SET next_offset = ({2})[width_bucket(id, {1})],
    seq = ({3})[width_bucket(id, {1})], updated_at = ({4})[width_bucket(id, {1})]
    WHERE id = ANY({1})""",
    ("bigint",) * 4,
)
_STREAMS: Final = _Part(
    f"""INSERT INTO streams ({STREAM_COLUMNS}) SELECT * FROM {{}}
    ON CONFLICT (name) DO UPDATE SET ({STREAM_COLUMNS}) = ({_NEW_VALUES})""",
    _STREAM_TYPES,
)
_NO_STREAMS: Final = _Part("DELETE FROM streams WHERE name = ANY({1})", ("text",))
_ATTEMPTS: Final = _Part("INSERT INTO attempts SELECT * FROM {}", (*["bigint"] * 4, "text"))
_NO_ATTEMPTS: Final = _Part("DELETE FROM attempts WHERE stream = ANY({1})", ("bigint",))
_SEGMENTS: Final = _Part(
    "INSERT INTO segments SELECT * FROM {}", (*["bigint"] * 5, "bytea", "bytea", "bigint")
)
_RECORDS: Final = _Part(
    """INSERT INTO records SELECT * FROM {} ON CONFLICT (collection, key) DO UPDATE
    SET (version, value, due_at) = (excluded.version, excluded.value, excluded.due_at)""",
    ("text", "bytea", "bytea", "bigint", "bytea", "bigint"),
)
_NO_RECORDS: Final = _Part(
    """DELETE FROM records WHERE ctid = ANY(ARRAY(
        SELECT (SELECT ctid FROM records WHERE collection = c AND key = k) FROM {} u (c, k)
    ))""",
    ("text", "bytea"),
)
_LOG: Final = _Part("INSERT INTO log SELECT * FROM {}", (*["bigint"] * 5, "bytea"))


@lru_cache(maxsize=512)
def _sql(parts: tuple[_Part, ...], hint: str | None) -> str:
    clauses, used = [], 0
    for index, (sql, types) in enumerate(parts):
        arrays = [f"${used + n}::{kind}[]" for n, kind in enumerate(types, 1)]
        table = f"unnest({', '.join(arrays)})"
        clauses.append(f"part{index} AS ({sql.format(table, *arrays)})")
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
            rows[_APPENDS].append((stream.id, stream.next_offset, stream.seq, stream.updated_at))
            continue
        revised[stream.name] = stream
        rows[_ATTEMPTS] += change.attempt_rows()
        if stream.is_gone:
            rows[_NO_ATTEMPTS].append((stream.id,))
        if note := garbage.left_by(change):
            kept.append(note)
    rows[_APPENDS].sort(key=lambda row: row[0])
    rows[_STREAMS] = [astuple(stream) for stream in revised.values() if not stream.is_gone]
    rows[_NO_STREAMS] = [(name,) for name, stream in revised.items() if stream.is_gone]
    rows[_NO_RECORDS] = []
    for collection, records in written.items():
        kept += filter(None, records.values())
        rows[_NO_RECORDS] += [(collection, key_of(id)) for id in records if not records[id]]
    return _statement(rows | {_RECORDS: list(map(record_row, kept)), _LOG: [entry]}, str(node))
