"""The checksums of stored rows. XXH3 is several times quicker than CRC-32 on a replay."""

from collections.abc import Sequence
from typing import Any, Final

import msgspec
from xxhash import xxh3_64_intdigest

from .errors import Damaged

Row = Sequence[Any]

_pack: Final = msgspec.msgpack.Encoder().encode


def checksum(context: bytes, content: bytes) -> int:
    """Of content and of what places it, in the 63 bits that SQLite's integers have room for."""
    return xxh3_64_intdigest(content, xxh3_64_intdigest(context)) >> 1


def signed(*values: object) -> Row:
    """A small row, with the checksum of all its values as one more."""
    return *values, xxh3_64_intdigest(_pack(values)) >> 1


def verified(row: Row, what: str) -> Row:
    """The values of a signed row. ``what`` names it, and may refer to them by position."""
    values = row[:-1]
    if xxh3_64_intdigest(_pack(values)) >> 1 != row[-1]:
        raise Damaged(f"{what.format(*values)} fails its checksum")
    return values
