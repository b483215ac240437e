"""The sizes and names that both ends of a connection agree on."""

from typing import Final

SUBPROTOCOL: Final = "trilane.v1"
PATH: Final = "/agentic"
BACKUP_PATH: Final = "/v1/backup"
STREAMS_PATH: Final = "/v1/stream/"
DEFAULT_PORT: Final = 7410

MAX_INTEGER: Final = 2**53 - 1
MAX_MESSAGE_BYTES: Final = 8 << 20
MAX_MESSAGE_DEPTH: Final = 64
#: Of a request, apart from its strings, commas and white space.
MAX_STRUCTURE_BYTES: Final = 256 << 10
MAX_CHUNK_BYTES: Final = 1 << 20
MAX_NAME_BYTES: Final = 512
MAX_ID_LENGTH: Final = 256
MAX_META_BYTES: Final = 16 << 10
MAX_META_DEPTH: Final = 32
MAX_LIST_LENGTH: Final = 500

#: A data frame is no larger than this, unless it holds a single chunk.
MAX_DATA_FRAME_BYTES: Final = 64 << 10
#: What that leaves for chunks, beside a header, an offset and a name escaped to twice its size.
MAX_BATCH_BYTES: Final = MAX_DATA_FRAME_BYTES - 2 * MAX_NAME_BYTES - 128

#: As JSON: a record's value, a message's body or a receipt.
MAX_VALUE_BYTES: Final = 256 << 10
MAX_RECORD_FIELDS: Final = 128
MAX_STEPS: Final = 500
#: Of the records that one commit replaces, merges into or deletes.
MAX_REWRITTEN_BYTES: Final = 2 << 20
MAX_INPUT_LENGTH: Final = 64 << 10
MAX_ERROR_LENGTH: Final = 4096
MAX_SECONDS: Final = 365 * 24 * 3600
BLOB_PART_BYTES: Final = 256 << 10
MAX_BLOB_BYTES: Final = 1 << 30
#: How many inputs a producer is sent ahead of its acks.
INPUT_WINDOW: Final = 64
