"""The tables, as numbered migrations. ``PRAGMA user_version`` counts those applied."""

from typing import Final

APPLICATION_ID: Final = int.from_bytes(b"3LNE")
#: A backup has its own, so that it cannot be served without getting new epochs first.
BACKUP_ID: Final = int.from_bytes(b"3LNB")

MIGRATIONS: Final = [
    """
    -- Complete as of the stream's last seal or revision. Later appends are in the journal.
    CREATE TABLE streams (
        name TEXT NOT NULL UNIQUE,
        next_offset INTEGER NOT NULL,
        seq INTEGER NOT NULL,
        updated_at INTEGER NOT NULL,
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        revision INTEGER NOT NULL,
        epoch INTEGER,  -- null once it is deleted, while forks need its chunks
        status TEXT NOT NULL,
        exit_code INTEGER,
        first_offset INTEGER NOT NULL,
        incarnation INTEGER NOT NULL,
        key TEXT,
        attempts INTEGER NOT NULL,
        attempt_offset INTEGER NOT NULL,
        takes_input INTEGER NOT NULL,
        cancel_at INTEGER,
        cancelled INTEGER,
        erasures INTEGER NOT NULL,
        lifecycle TEXT NOT NULL,
        content_type TEXT NOT NULL,
        meta BLOB NOT NULL,
        created_at INTEGER NOT NULL,
        closed INTEGER NOT NULL,
        expires_at INTEGER,
        ttl INTEGER,
        source TEXT,
        inherited BLOB NOT NULL,
        forks INTEGER NOT NULL,
        pinned BLOB NOT NULL,
        sealed_offset INTEGER NOT NULL,  -- chunks before this are in segments
        checksum INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX streams_by_status ON streams (status, name);
    CREATE INDEX streams_to_sweep ON streams (updated_at)
        WHERE lifecycle = 'ephemeral' AND status != 'open';

    CREATE TABLE attempts (
        stream INTEGER NOT NULL,
        number INTEGER NOT NULL,
        first_offset INTEGER NOT NULL,
        incarnation INTEGER NOT NULL,
        key TEXT,
        checksum INTEGER NOT NULL,
        PRIMARY KEY (stream, number)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX attempts_by_key ON attempts (stream, key) WHERE key IS NOT NULL;

    -- One row per commit, for all the streams that it appended a little to.
    CREATE TABLE journal (
        position INTEGER PRIMARY KEY,  -- the bytes written to the journal before this row
        committed_at INTEGER NOT NULL,
        commit_number INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        entries BLOB NOT NULL
    ) STRICT;

    -- The number of the latest commit that added no row to the journal.
    CREATE TABLE commits (number INTEGER NOT NULL) STRICT;
    INSERT INTO commits VALUES (0);

    CREATE TABLE segments (
        stream INTEGER NOT NULL,
        end_offset INTEGER NOT NULL,
        count INTEGER NOT NULL,
        size INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        stamps BLOB NOT NULL,
        body BLOB NOT NULL
    ) STRICT;
    CREATE INDEX segments_by_offset ON segments (stream, end_offset, size);

    CREATE TABLE records (
        collection TEXT NOT NULL,
        id TEXT NOT NULL,
        version INTEGER NOT NULL,
        value BLOB NOT NULL,
        due_at INTEGER,
        checksum INTEGER NOT NULL,
        UNIQUE (collection, id)
    ) STRICT;
    CREATE INDEX records_by_due_time ON records (collection, due_at, id) WHERE due_at IS NOT NULL;
    """,
]


def upgrade_script(version: int) -> str:
    """One transaction that brings a database from ``version`` to the latest."""
    steps = "\n".join(MIGRATIONS[version:])
    return f"""
        BEGIN IMMEDIATE;
        {steps}
        PRAGMA application_id = {APPLICATION_ID};
        PRAGMA user_version = {len(MIGRATIONS)};
        COMMIT;
    """
