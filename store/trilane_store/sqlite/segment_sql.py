"""The statements for segments."""

from typing import Final

from ..segments import COLUMNS

INSERT: Final = "INSERT INTO segments VALUES {}"

#: The segments from the one that holds an offset, until a number of bytes is reached. The inner
#: queries touch only the index. Sorting here would copy every body, so the caller sorts.
SELECT: Final = f"""
    SELECT {COLUMNS} FROM segments WHERE rowid IN (
        SELECT id FROM (
            SELECT id, sum(size) OVER (ORDER BY end_offset) - size AS before FROM (
                SELECT rowid AS id, end_offset, size FROM segments
                WHERE stream = ? AND end_offset > ? ORDER BY end_offset LIMIT 64
            )
        ) WHERE before < ?
    )
"""


_BETWEEN: Final = "FROM segments WHERE stream = ? AND end_offset > ? AND end_offset <= ?"
SIZE: Final = f"SELECT total(size) {_BETWEEN}"
#: The end of the latest of those that has at least so many bytes after it.
KEEPING: Final = f"""
    SELECT end_offset FROM (
        SELECT end_offset, sum(size) OVER (ORDER BY end_offset DESC) - size AS later {_BETWEEN}
    ) WHERE later >= ? LIMIT 1
"""
