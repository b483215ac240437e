"""What a chunk holds, as its stream's content type says: text, one JSON message, or base64."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache, partial
from typing import Any, Final

import msgspec
import pybase64

from .batches import Batch
from .errors import Code, Refusal
from .limits import MAX_MESSAGE_BYTES
from .text import ByteEncoder, byte_decoder


class Form(Enum):
    TEXT = auto()
    JSON = auto()
    BINARY = auto()


#: A body is cut into chunks of this many bytes, which are within the limit whatever they hold.
PIECE_BYTES: Final = 256 << 10
MOST_PIECES: Final = MAX_MESSAGE_BYTES // PIECE_BYTES + 1
MAX_MESSAGES: Final = 100_000
#: Messages can be counted only once they are all in memory, but commas at once.
MAX_COMMAS: Final = 1_000_000

_TEXT_TYPES: Final = re.compile(
    r"text/.+|.+\+(json|xml|yaml)|application/(x-)?"
    r"(ndjson|jsonl|jsonlines|json-seq|xml|yaml|toml|javascript|asciicast|www-form-urlencoded)"
)
_ARRAY: Final = re.compile(rb"[ \t\r\n]*\[")
#: In JSON a line break can only be white space, and a NUL cannot be at all.
_ON_ONE_LINE: Final = bytes.maketrans(b"\r\n\0", b"  \n")
_one: Final = msgspec.json.Decoder(msgspec.Raw).decode
_each: Final = msgspec.json.Decoder(list[msgspec.Raw]).decode
_from_base64: Final = partial(pybase64.b64decode, validate=True)


@lru_cache(maxsize=256)
def essence(content_type: str) -> str:
    """Without parameters, and in lower case. Two content types match if this does."""
    return content_type.partition(";")[0].strip().lower()


@lru_cache(maxsize=256)
def form_of(content_type: str | None) -> Form:
    kind = essence(content_type or "text/plain")
    if kind == "application/json":
        return Form.JSON
    return Form.TEXT if _TEXT_TYPES.fullmatch(kind) else Form.BINARY


def _without_surrogates(text: bytes) -> bytes:
    """Of the same length and as valid. msgspec refuses half a pair, which JSON allows."""
    return text.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")


def _json_text(text: str) -> bytes:
    """Surrogates can only be in strings, where Python's escape for them is also JSON's."""
    return text.encode("utf-8", "backslashreplace")


def _not_json(error: Exception, subject: str) -> Refusal:
    if isinstance(error, RecursionError):
        return Refusal(Code.TOO_LARGE, f"{subject} is nested too deeply")
    cause = str(error).removeprefix("JSON is malformed: ")
    return Refusal(Code.INVALID, f"{subject} must be JSON, as the content type says: {cause}")


def _split(text: bytes) -> list[msgspec.Raw]:
    found = _each(text) if _ARRAY.match(text) else [_one(text)]
    if len(found) > MAX_MESSAGES:
        raise Refusal(Code.TOO_LARGE, f"an array has up to {MAX_MESSAGES} messages; split it")
    return found


def _messages(body: bytes) -> list[str]:
    """An array's elements or else the one value, each as it was written."""
    if len(body) > MAX_COMMAS and body.count(b",") > MAX_COMMAS:
        raise Refusal(Code.TOO_LARGE, f"a JSON body has up to {MAX_COMMAS} commas; split it")
    found: list[Any]
    try:
        found = _split(body)
    except msgspec.DecodeError:
        plain, found = _without_surrogates(body), []
        end = plain.index(b"[") + 1 if _ARRAY.match(plain) else 0
        for message in _split(plain):
            end = plain.index(message, end) + len(message)
            found.append(body[end - len(message) : end])
    return b"\0".join(found).decode().split("\0") if found else []  # JSON never holds a NUL.


def to_chunk(form: Form, data: bytes | memoryview) -> str:
    """Of text or binary."""
    if form is Form.BINARY:
        return pybase64.b64encode_as_string(data)
    return str(data, "utf-8", "surrogateescape")


def is_whole_piece(data: bytes) -> bool:
    """Whether a body may have gone on after this chunk. Text is cut between characters."""
    return abs(len(data) - PIECE_BYTES) < 4


def to_chunks(form: Form, body: bytes) -> list[str]:
    """Raises ``Refusal`` if it should be JSON and is not."""
    if not body:
        return []
    if form is Form.JSON:
        try:
            return _messages(body.removeprefix(b"\xef\xbb\xbf"))
        except (ValueError, RecursionError) as error:
            raise _not_json(error, "the body") from None
    if len(body) <= PIECE_BYTES:
        return [to_chunk(form, body)]
    decode, starts = byte_decoder().decode, range(0, len(body), PIECE_BYTES)
    if form is Form.BINARY:
        return [to_chunk(form, body[at : at + PIECE_BYTES]) for at in starts]
    return [decode(body[at : at + PIECE_BYTES], at == starts[-1]) for at in starts]


def check_message(chunk: str) -> None:
    try:
        # Outside a string a surrogate is an error, and so is the question mark that stands for it.
        _one(_without_surrogates(chunk.encode("utf-8", "replace")))
    except (ValueError, RecursionError) as error:
        raise _not_json(error, "each chunk of this stream") from None


def check(content_type: str, batches: Iterable[Batch]) -> None:
    """Raise ``Refusal`` unless the chunks are what the content type says."""
    if (form := form_of(content_type)) is Form.TEXT:
        return
    check_chunk = check_message if form is Form.JSON else _from_base64
    try:
        for batch in batches:
            for chunk in batch.chunks():
                check_chunk(chunk)
    except ValueError:
        message = f"each chunk of a stream of {essence(content_type)} must be base64"
        raise Refusal(Code.INVALID, message) from None


def binary_of(batch: Batch, start: int, stop: int) -> Iterator[bytes]:
    """Some of a binary stream's chunks. Base64 has nothing that JSON escapes, so none is parsed."""
    quoted = batch.body.split(b",") if batch.count > 1 else [batch.body]
    for chunk in quoted[max(start - batch.offset, 0) : stop - batch.offset]:
        yield _from_base64(memoryview(chunk)[1:-1])


def json_array(chunks: Iterable[str]) -> bytes:
    return b"[%b]" % json_elements(chunks)


def json_elements(chunks: Iterable[str]) -> bytes:
    return _json_text(",".join(chunks))


def to_bytes(form: Form, chunks: Sequence[str], encoder: ByteEncoder) -> bytes:
    """What was written. Each JSON message is a line."""
    if form is Form.TEXT:
        return encoder.encode("".join(chunks))
    if form is Form.JSON:
        return _json_text("\0".join([*chunks, ""])).translate(_ON_ONE_LINE)
    return b"".join(map(_from_base64, chunks))
