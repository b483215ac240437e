"""The checksum of stored chunks. XXH3 is several times quicker than CRC-32 on a replay."""

from xxhash import xxh3_64_intdigest


def checksum(context: bytes, content: bytes) -> int:
    """Of content and of what places it, in the 63 bits that SQLite's integers have room for."""
    return xxh3_64_intdigest(content, xxh3_64_intdigest(context)) >> 1
