"""The rows of records."""

from collections.abc import Mapping
from typing import Final

from ..model import Record, RecordKey
from .checksum import Row, signed, verified
from .database import Statement, for_rows

SELECT: Final = "SELECT * FROM records"
SELECT_BY_KEYS: Final = (
    "SELECT r.* FROM (VALUES {}) CROSS JOIN records r ON collection = column1 AND id = column2"
)
_UPSERT: Final = """
    INSERT INTO records VALUES {} ON CONFLICT (collection, id) DO UPDATE SET
    version = excluded.version, value = excluded.value, due_at = excluded.due_at,
    checksum = excluded.checksum
"""
_DELETE: Final = "DELETE FROM records WHERE collection = ? AND id = ?"


def from_row(row: Row) -> Record:
    return Record(*verified(row, "the record {1!r:.1100} of {0!r:.520}"))


def statements(written: Mapping[RecordKey, Record | None]) -> list[Statement]:
    """Store each record, or with None delete it."""
    kept = [signed(*record) for record in written.values() if record]
    return [
        *for_rows(_UPSERT, kept),
        *((_DELETE, key) for key, record in written.items() if record is None),
    ]
