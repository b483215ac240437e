"""Bytes to chunks and back, so that output equals input wherever the chunks were cut."""

import codecs
import re

#: Surrogates that are neither half of a pair nor the escape of a byte.
_MEANINGLESS = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def byte_decoder() -> codecs.IncrementalDecoder:
    """Turns bytes into text. Bytes that are not UTF-8 become lone surrogates (PEP 383)."""
    return codecs.getincrementaldecoder("utf-8")("surrogateescape")


class ByteEncoder:
    """Turns a stream's text into bytes, joining surrogate pairs that were cut between chunks."""

    def __init__(self) -> None:
        self._half = ""

    @property
    def holds_half(self) -> bool:
        return bool(self._half)

    def encode(self, text: str, final: bool = False) -> bytes:
        """A half that never finds its partner comes out as U+FFFD."""
        text, self._half = self._half + text, ""
        if not final and "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        try:
            return text.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            paired = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
            return _MEANINGLESS.sub("\ufffd", paired).encode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """As one line, in which nothing can act on a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
