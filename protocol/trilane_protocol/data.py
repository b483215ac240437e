"""The payloads that carry chunks. They are put together around a batch's bytes."""

from . import jsontext
from .batches import Batch
from .frames import Family, Lane, wrap


def data_template(stream: str, batched: bool) -> bytes:
    """A format that takes an offset, and a batch's body or else one chunk as JSON."""
    name = jsontext.dumps(stream).replace(b"%", b"%%")
    return (
        b'{"stream":' + name + b',"offset":%d,' + (b'"chunks":[%b]}' if batched else b'"chunk":%b}')
    )


def produce_head(**fields: object) -> bytes:
    """The start that all of one producer's ``produce`` payloads share."""
    return jsontext.dumps({"op": "produce", **fields})[:-1]


def produce_frame(head: bytes, batch: Batch) -> bytes:
    payload = b'%b,"seq":%d,"chunks":[%b]}' % (head, batch.offset, batch.body)
    return wrap(Lane.BULK, Family.RELAY, payload)
