"""The frames that carry chunks. They are put together around a batch's bytes."""

from . import jsontext
from .batches import Batch
from .frames import Family, Lane, encode, wrap


def batch_frame(stream: str, lane: int, batch: Batch) -> bytes:
    """A batch for a ``trilane.v1`` consumer."""
    payload = b'{"stream":%b,"offset":%d,"chunks":[%b]}' % (
        jsontext.dumps(stream),
        batch.offset,
        batch.body,
    )
    return wrap(lane, Family.RELAY, payload)


def chunk_frames(stream: str, lane: int, batch: Batch) -> list[bytes]:
    """A batch for a base consumer, which takes one chunk to a frame."""
    return [
        encode({"stream": stream, "offset": offset, "chunk": chunk}, lane)
        for offset, chunk in enumerate(batch.chunks(), batch.offset)
    ]


def produce_head(**fields: object) -> bytes:
    """The start that all of one producer's ``produce`` payloads share."""
    return jsontext.dumps({"op": "produce", **fields})[:-1]


def produce_frame(head: bytes, batch: Batch) -> bytes:
    payload = b'%b,"seq":%d,"chunks":[%b]}' % (head, batch.offset, batch.body)
    return wrap(Lane.BULK, Family.RELAY, payload)
