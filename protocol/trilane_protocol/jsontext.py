"""JSON that keeps lone surrogates.

Real chunks hold them: half an emoji from JavaScript, or a byte that is not UTF-8 from our own
clients. orjson refuses them both ways, so those payloads alone take the standard library.
"""

import json
import math
import re
from typing import Any

import orjson


class TooDeep(ValueError):
    """Nested beyond what the parsers take, which is some hundreds of levels at least."""


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError("a number is not finite")
    return number


#: A run of strings with no escaped quotes in them.
_STRING = re.compile(rb'"[^"]*+"(?:[, ]*+"[^"]*+")*+')
_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def loads(data: bytes | bytearray | memoryview) -> Any:
    """Parse strict UTF-8 JSON, or raise ``ValueError``."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        try:
            return _decode(str(data, "utf-8"))
        except RecursionError:
            raise TooDeep from None


def dumps(value: object) -> bytes:
    """Serialise compactly. A small result pins 4 KB, so copy one that is to be kept."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        # Only surrogates fail to encode, and Python's escape for them is also JSON's.
        return _encode(value).encode("utf-8", "backslashreplace")


def is_deeper(value: object, depth: int) -> bool:
    """Whether arrays and objects are nested more than ``depth`` levels deep."""
    level: list[Any] = [[value]]
    for _ in range(depth + 1):
        level = [
            item
            for parent in level
            for item in (parent.values() if type(parent) is dict else parent)
            if type(item) is dict or type(item) is list
        ]
        if not level:
            return False
    return True


def structure_size(text: bytes | bytearray) -> int:
    """The bytes of JSON text that are not strings, commas or white space, without parsing it."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside = _STRING.sub(b"", unescaped)
    return len(outside.translate(None, b", \t\r\n"))
