"""The kinds of value that a payload's fields may hold. Each check raises ``Refusal``."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from . import jsontext
from .errors import Code, Refusal
from .limits import (
    MAX_ID_LENGTH,
    MAX_INTEGER,
    MAX_META_BYTES,
    MAX_META_DEPTH,
    MAX_NAME_BYTES,
    MAX_VALUE_BYTES,
)

T = TypeVar("T")
Payload = dict[str, Any]
RequestId = int | str | None

_NOT_IN_NAMES = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# After a comma, a browser would take another type.
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,127}/[\w.+-]{1,127}( *;[ -+\--~]{0,255})?", re.ASCII)


def invalid(key: str, expected: str) -> Refusal:
    return Refusal(Code.INVALID, f"'{key}' must be {expected}")


def optional(check: Callable[[Payload, str], T], payload: Payload, key: str) -> T | None:
    return check(payload, key) if key in payload else None


def integer(payload: Payload, key: str) -> int:
    value = payload.get(key)
    if type(value) is int and 0 <= value <= MAX_INTEGER:
        return value
    raise invalid(key, f"an integer from 0 to {MAX_INTEGER}")


def flag(payload: Payload, key: str) -> bool:
    value = payload.get(key, False)
    if type(value) is bool:
        return value
    raise invalid(key, "true or false")


def epoch(payload: Payload) -> int | None:
    """An absent stream's epoch is null, and a client may send that back."""
    return None if payload.get("epoch") is None else integer(payload, "epoch")


def is_name(value: object) -> bool:
    if type(value) is not str or not 0 < len(value) <= MAX_NAME_BYTES:
        return False
    if value.isascii():
        return value.isprintable()
    return not _NOT_IN_NAMES.search(value) and len(value.encode()) <= MAX_NAME_BYTES


def name(payload: Payload, key: str) -> str:
    value: str = payload.get(key, "")
    if is_name(value):
        return value
    raise invalid(key, f"1 to {MAX_NAME_BYTES} bytes of UTF-8 with no control characters")


def own_name(payload: Payload, key: str) -> str:
    """Of something that a client may write."""
    value = name(payload, key)
    if value[0] == "$":
        raise Refusal(Code.FORBIDDEN, f"{key} names that start with $ belong to the server")
    return value


def name_or_empty(payload: Payload, key: str) -> str:
    return "" if payload.get(key, "") == "" else name(payload, key)


def is_request_id(value: object) -> bool:
    if type(value) is int:
        return 0 <= value <= MAX_INTEGER
    return type(value) is str and len(value) <= MAX_ID_LENGTH


def request_id(payload: Payload) -> RequestId:
    value: RequestId = payload.get("id")
    if value is None or is_request_id(value):
        return value
    raise invalid("id", f"an integer, or a string of at most {MAX_ID_LENGTH} characters")


def choice(payload: Payload, key: str, choices: Mapping[str, T]) -> T:
    value = payload.get(key)
    if type(value) is str and value in choices:
        return choices[value]
    raise invalid(key, "one of " + ", ".join(choices))


def media_type(payload: Payload, key: str) -> str:
    value = payload.get(key)
    if type(value) is str and _MEDIA_TYPE.fullmatch(value):
        return value
    raise invalid(key, "a media type, such as text/plain")


def json_object(payload: Payload, key: str) -> bytes:
    """A small JSON object, serialised."""
    value = payload.get(key)
    if type(value) is not dict:
        raise invalid(key, "an object")
    if jsontext.is_deeper(value, MAX_META_DEPTH) or (
        len(serialised := jsontext.dumps(value)) > MAX_META_BYTES
    ):
        limits = f"{MAX_META_BYTES} bytes and {MAX_META_DEPTH} levels"
        raise Refusal(Code.TOO_LARGE, f"'{key}' is at most {limits}")
    return bytes(memoryview(serialised))


def json_value(value: object, key: str) -> bytes:
    """Any JSON value, serialised."""
    if len(serialised := jsontext.dumps(value)) > MAX_VALUE_BYTES:
        limit = f"{MAX_VALUE_BYTES} bytes as JSON"
        raise Refusal(Code.TOO_LARGE, f"'{key}' is at most {limit}; put more in a blob")
    return bytes(memoryview(serialised))


def filter_object(payload: Payload, key: str) -> Payload:
    """Top-level fields, each with the value that it must have."""
    value = payload.get(key)
    if type(value) is not dict or len(value) > 16 or jsontext.is_deeper(value, 1):
        raise invalid(key, "an object of up to 16 strings, numbers, booleans or nulls")
    return value
