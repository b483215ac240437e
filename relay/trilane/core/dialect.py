"""How events become bytes for one kind of consumer. Each transport supplies these."""

from collections.abc import Callable
from typing import Protocol

from trilane_protocol.batches import Batch
from trilane_protocol.errors import Refusal
from trilane_protocol.fields import Payload, RequestId
from trilane_store.model import Attempt, Stream


class Dialect(Protocol):
    """Each method returns what to write, or nothing where this consumer must not be told."""

    def most_chunks(self, stream: str) -> int:
        """How many chunks to render at once, so that one batch cannot make a huge write."""

    def renderer(self, stream: str, lane: int) -> Callable[[Batch], bytes]:
        """What turns one subscription's batches into bytes."""

    def subscribed(
        self, stream: Stream, offset: int, incarnation: int | None, gap: bool, id: RequestId
    ) -> bytes:
        """The reply to a subscribe. ``incarnation`` wrote the chunk before ``offset``."""

    def moved(self, stream: Stream, offset: int, incarnation: int | None, gap: bool) -> bytes:
        """A subscription starts afresh: its stream was created, deleted, replaced or trimmed."""

    def started(self, stream: str, lane: int, attempt: Attempt) -> bytes: ...

    def erased(self, stream: Stream, lane: int, batch: Batch) -> bytes: ...

    def ended(self, stream: Stream, lane: int) -> bytes: ...

    def refused(self, refusal: Refusal, stream: str | None, id: RequestId) -> bytes: ...

    def extension(self, payload: Payload, id: RequestId, lane: int) -> bytes:
        """Any other message."""
