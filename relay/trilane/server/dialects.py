"""What the server says to a WebSocket client, as bytes that are ready for its socket.

The subprotocol decides only this: a base client is sent the base protocol's messages alone.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Final

from trilane_protocol import data, jsontext
from trilane_protocol.batches import Batch
from trilane_protocol.errors import Refusal
from trilane_protocol.fields import Payload, RequestId
from trilane_protocol.frames import Family, Lane
from trilane_protocol.limits import MAX_DATA_FRAME_BYTES, MAX_INTEGER
from trilane_store.model import Attempt, Stream

from ..coordination.listings import ending
from .framing import prefix

_CONTROL: Final = int(Lane.CONTROL)
_RELAY: Final = int(Family.RELAY)


def _message(
    payload: Payload, id: RequestId = None, lane: int = _CONTROL, family: int = _RELAY
) -> bytes:
    if id is not None:
        payload["id"] = id
    text = jsontext.dumps(payload)
    return prefix(lane, family, len(text)) + text


def _batch_message(template: bytes, lane: int, batch: Batch) -> bytes:
    text = template % (batch.offset, batch.body)
    return prefix(lane, _RELAY, len(text)) + text


# Viewers at the head take the same batch one after another, so it is opened once for all.
@lru_cache(maxsize=4)
def _chunk_messages(template: bytes, lane: int, batch: Batch) -> bytes:
    chunks = [batch.body] if batch.count == 1 else map(jsontext.dumps, batch.chunks())
    texts = map(template.__mod__, enumerate(chunks, batch.offset))
    return b"".join([prefix(lane, _RELAY, len(text)) + text for text in texts])


def ack(stream: Stream, id: RequestId) -> bytes:
    payload = {
        "op": "ack",
        "stream": stream.name,
        "incarnation": stream.incarnation,
        "seq": stream.seq,
        "nextOffset": stream.next_offset,
    }
    return _message(payload, id)


class Base:
    extended = False

    def most_chunks(self, stream: str) -> int:
        return MAX_DATA_FRAME_BYTES // (len(stream.encode()) + 64)

    def renderer(self, stream: str, lane: int) -> Callable[[Batch], bytes]:
        return partial(_chunk_messages, data.data_template(stream, batched=False), lane)

    def subscribed(
        self, stream: Stream, offset: int, incarnation: int | None, gap: bool, id: RequestId
    ) -> bytes:
        return _message(self._subscribed(stream, offset, incarnation, gap), id)

    def _subscribed(
        self, stream: Stream, offset: int, incarnation: int | None, gap: bool
    ) -> Payload:
        head = stream.next_offset
        return {"op": "subscribed", "stream": stream.name, "gap": gap, "nextOffset": head}

    def moved(self, stream: Stream, offset: int, incarnation: int | None, gap: bool) -> bytes:
        worth_telling = gap or self.extended
        return self.subscribed(stream, offset, incarnation, gap, None) if worth_telling else b""

    def started(self, stream: str, lane: int, attempt: Attempt) -> bytes:
        return self.extension({"op": "started", "stream": stream, **attempt._asdict()}, None, lane)

    def erased(self, stream: Stream, lane: int, batch: Batch) -> bytes:
        if not self.extended:
            return self.moved(stream, batch.end, None, gap=True)
        payload = {"op": "erased", "stream": stream.name, "offset": batch.offset}
        return _message(payload | {"count": batch.count}, None, lane)

    def ended(self, stream: Stream, lane: int) -> bytes:
        return self.extension({"op": "ended", "stream": stream.name, **ending(stream)}, None, lane)

    def refused(self, refusal: Refusal, stream: str | None, id: RequestId) -> bytes:
        payload: Payload = {"op": "error", "code": refusal.code, "message": refusal.message}
        if stream is not None:
            payload["stream"] = stream
        return _message(payload | refusal.details, id)

    def serve(self, instance: str, id: RequestId) -> bytes:
        return _message({"instance": instance, "tokens": []}, id, family=Family.SERVE)

    def extension(self, payload: Payload, id: RequestId, lane: int = _CONTROL) -> bytes:
        """A message that only ``trilane.v1`` has."""
        return _message(payload, id, lane) if self.extended else b""


class Extended(Base):
    extended = True

    def most_chunks(self, stream: str) -> int:
        return MAX_INTEGER

    def renderer(self, stream: str, lane: int) -> Callable[[Batch], bytes]:
        return partial(_batch_message, data.data_template(stream, batched=True), lane)

    def _subscribed(
        self, stream: Stream, offset: int, incarnation: int | None, gap: bool
    ) -> Payload:
        payload = super()._subscribed(stream, offset, incarnation, gap)
        payload |= {"offset": offset, "epoch": stream.epoch, **ending(stream)}
        if stream.epoch is not None:
            payload["contentType"] = stream.content_type
        if incarnation is not None:
            payload["incarnation"] = incarnation
        return payload
