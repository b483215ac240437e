"""What a subscription says, as server-sent events."""

import codecs
from collections.abc import Callable
from functools import lru_cache
from typing import Final

import pybase64

from trilane_protocol import content, jsontext
from trilane_protocol.batches import Batch
from trilane_protocol.content import Form
from trilane_protocol.errors import Refusal
from trilane_protocol.fields import Payload, RequestId
from trilane_protocol.limits import MAX_INTEGER
from trilane_protocol.text import ByteEncoder
from trilane_store.model import Attempt, Stream

from ...coordination.listings import ending
from . import offsets, replies
from .parsing import CLOSED_MARK

_CONTROL: Final = b'event: control\ndata:{"streamNextOffset":"%b","streamCursor":"%b"%b}\nid:%b\n\n'


def needs_base64(content_type: str) -> bool:
    kind = content.essence(content_type)
    return not kind.startswith("text/") and kind != "application/json"


def _lines(text: bytes) -> bytes:
    """Each after a newline. A reader takes one space after the colon for a part of the syntax."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return (b"\n" + text).replace(b"\n ", b"\n  ").replace(b"\n", b"\ndata:")


def _split(text: str, exact: bool) -> tuple[bytes, str]:
    """What can be sent now, and the start of a character that cannot.

    Unless it is to be ``exact``, that is valid UTF-8. A last CR is then in both, since it is one
    line break with an LF that follows it.
    """
    half = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
    data = ByteEncoder().encode(text)
    if exact:
        return data, half
    if not data.isascii():
        valid, used = codecs.utf_8_decode(data, "replace", bool(half))
        data, half = valid.encode(), data[used:].decode("utf-8", "surrogateescape") + half
    return data, half or ("\r" if data.endswith(b"\r") else "")


def carried(text: str, exact: bool) -> str:
    """What a reader that has been sent this text is still owed."""
    return _split(text, exact)[1]


# Readers at the head take the same batch one after another, so it is opened once for all.
@lru_cache(maxsize=8)
def _data(batch: Batch, form: Form, base64: bool, carry: str) -> tuple[bytes, str]:
    """A data event up to its id, and what is carried over to the next."""
    if form is Form.JSON:
        data = content.json_array(batch.chunks())
    elif form is Form.BINARY:
        data = b"".join(content.binary_of(batch, batch.offset, batch.end))
    else:
        text, after_cr = carry + "".join(batch.chunks()), carry == "\r"
        data, carry = _split(text, base64)
        if after_cr:
            data = data[2:] if data.startswith(b"\r\n") else data[1:]
    if base64:
        data = pybase64.b64encode(data)
    return data and b"event: data" + _lines(data), carry


def _event(name: str, payload: Payload) -> bytes:
    return b"event: %b\ndata:%b\n\n" % (name.encode(), jsontext.dumps(payload))


class Events:
    """The dialect of one reader. Clients of the protocol pass over events that it does not have."""

    def __init__(self, stream: Stream, base64: bool, carry: str, cursor: bytes) -> None:
        #: Set once the last event has been made.
        self.over = False
        #: Whether the reader has asked for the start, wherever that is.
        self.from_start = False
        #: Gives the stream as it is now.
        self.latest: Callable[[], Stream] = lambda: stream
        self._form = content.form_of(stream.content_type)
        self._base64 = base64
        self._carry = carry
        self._cursor = cursor

    def most_chunks(self, stream: str) -> int:
        return MAX_INTEGER

    def renderer(self, stream: str, lane: int) -> Callable[[Batch], bytes]:
        return self._render

    def _render(self, batch: Batch) -> bytes:
        if self.over:
            return b""
        data, self._carry = _data(batch, self._form, self._base64, self._carry)
        return self._with_control(data, self.latest(), batch.offset + batch.count)

    def _with_control(self, event: bytes, stream: Stream, offset: int, more: bytes = b"") -> bytes:
        """Both get the id, or a break between them would have a browser ask for the event again."""
        token = offsets.token(stream, offset)
        if offset == stream.next_offset:
            more += b',"upToDate":true'
        control = _CONTROL % (token, self._cursor, more, token)
        return b"%b\nid:%b\n\n%b" % (event, token, control) if event else control

    def subscribed(
        self, stream: Stream, offset: int, incarnation: int | None, gap: bool, id: RequestId
    ) -> bytes:
        if gap:
            return self.moved(stream, offset, incarnation, gap)
        trimmed = _event("trimmed", {"offset": offset}) if self.from_start and offset else b""
        if offset < stream.next_offset or replies.is_closed(stream):
            return trimmed
        return trimmed + self._with_control(b"", stream, offset)

    def moved(self, stream: Stream, offset: int, incarnation: int | None, gap: bool) -> bytes:
        """A client that comes back is then refused, and so learns of it too."""
        why = "deleted" if stream.epoch is None else "trimmed or replaced"
        return self.last("gone", {"message": f"the stream was {why}"})

    def last(self, name: str, payload: Payload) -> bytes:
        over, self.over = self.over, True
        return b"" if over else _event(name, payload)

    def started(self, stream: str, lane: int, attempt: Attempt) -> bytes:
        return b"" if self.over else _event("started", attempt._asdict())

    def erased(self, stream: Stream, lane: int, batch: Batch) -> bytes:
        self._carry = ""
        event = _event("erased", {"offset": batch.offset, "count": batch.count})
        return b"" if self.over else self._with_control(event[:-2], stream, batch.end)

    def ended(self, stream: Stream, lane: int) -> bytes:
        if self.over:
            return b""
        if not replies.is_closed(stream):
            return self._with_control(b"", stream, stream.next_offset, b',"status":"abandoned"')
        token = offsets.token(stream, stream.next_offset).decode()
        control = {"streamNextOffset": token, "upToDate": True, "streamClosed": True}
        control |= {key: value for key, value in ending(stream).items() if key != "nextOffset"}
        last = self.last("control", control)[:-1] + f"id:{token}{CLOSED_MARK}\n\n".encode()
        if self._carry in ("", "\r"):
            return last
        rest = "\ufffd".encode()  # For a character that was never finished.
        rest = pybase64.b64encode(rest) if self._base64 else rest
        return b"event: data%b\nid:%b\n\n%b" % (_lines(rest), token.encode(), last)

    def refused(self, refusal: Refusal, stream: str | None, id: RequestId) -> bytes:
        return self.last("refused", {"code": refusal.code, "message": refusal.message})

    def extension(self, payload: Payload, id: RequestId, lane: int) -> bytes:
        return b""
