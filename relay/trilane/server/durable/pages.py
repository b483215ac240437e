"""A stretch of a stream as the bytes of a response."""

import re
from collections.abc import Sequence
from typing import Final

from trilane_protocol import content, jsontext
from trilane_protocol.batches import Batch, merge
from trilane_protocol.content import Form
from trilane_protocol.text import ByteEncoder
from trilane_store.model import Stream

from ...core.hub import Hub

#: The second half of a pair, or a byte that is not the first of its character.
_CONTINUES: Final = re.compile("[\udc00-\udfff]")
#: A character is in no more chunks than this, unless there are many empty ones between them.
_LOOK_BACK: Final = 8


async def gather(hub: Hub, stream: Stream, offset: int, stop: int, size: int) -> list[Batch]:
    """Consecutive batches of about that size in all. They may stick out at either end."""
    found: list[Batch] = []
    while offset < stop and size > 0 and (batches := await hub.read(stream, offset, size)):
        for batch in batches:
            if batch.offset < stop and size > 0:
                found.append(batch)
                offset, size = batch.end, size - max(len(batch.body), 1024)
    return list(merge(found))


def _chunks(batch: Batch, start: int, stop: int) -> Sequence[str]:
    chunks: list[str] = jsontext.loads(b"[%b]" % batch.body)
    if start <= batch.offset and batch.end <= stop:
        return chunks
    return chunks[max(start - batch.offset, 0) : stop - batch.offset]


async def text_before(hub: Hub, stream: Stream, offset: int) -> str:
    """The last few characters, of which some may only be finished by what follows."""
    start, text = max(offset - _LOOK_BACK, stream.first_offset), ""
    for batch in await gather(hub, stream, start, offset, 1 << 30):
        text = (text + "".join(_chunks(batch, start, offset)))[-4:] if batch.body else ""
    return text


class Pager:
    """Goes through a stream as it was at one moment."""

    def __init__(self, hub: Hub, stream: Stream, offset: int) -> None:
        self.offset = offset
        #: The offsets that it has passed over because they were erased.
        self.erased: list[range] = []
        self.form = content.form_of(stream.content_type)
        self._hub = hub
        self._stream = stream
        self._encoder = ByteEncoder()
        self._begun = False

    async def next(self, size: int) -> bytes | None:
        """None if those chunks are no longer kept. JSON comes without its array's brackets."""
        start, stop = self.offset, self._stream.next_offset
        batches = await gather(self._hub, self._stream, start, stop, size)
        if not batches:
            return None if start < stop else b""
        parts: list[bytes] = []
        for batch in batches:
            self.offset = min(batch.end, stop)
            if not batch.body:
                self.erased.append(range(max(batch.offset, start), self.offset))
                self._encoder = ByteEncoder()
                continue
            if self.form is Form.BINARY:
                parts += content.binary_of(batch, start, stop)
            elif self.form is Form.JSON:
                parts += b"," * self._begun, content.json_elements(_chunks(batch, start, stop))
            else:
                text = "".join(_chunks(batch, start, stop))
                if not (self._begun or self.erased) and _CONTINUES.match(text):
                    # A response that ended in half a pair has left it for this one.
                    self._encoder.encode((await text_before(self._hub, self._stream, start))[-1:])
                parts.append(self._encoder.encode(text))
            self._begun = True
        return b"".join(parts)

    def last(self) -> bytes:
        """At the head of a closed stream."""
        return self._encoder.encode("", final=True)
