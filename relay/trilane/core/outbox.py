"""Messages that take their turn in a lane, like a subscription that needs no credit."""

from collections import deque

from .consumer import Consumer


class Outbox:
    """Whoever fills it bounds it."""

    __slots__ = ("_consumer", "_messages", "closed", "lane", "queued", "size")

    def __init__(self, consumer: Consumer, lane: int) -> None:
        self.lane = lane
        self.size = 0
        self.queued = self.closed = False
        self._consumer = consumer
        self._messages: deque[bytes] = deque()

    def put(self, message: bytes) -> None:
        if message and not self._consumer.closed:
            self._messages.append(message)
            self.size += len(message)
            if not self.queued:
                self._consumer.line_up(self)

    def pull(self) -> bytes:
        message = self._messages.popleft()
        self.size -= len(message)
        self.queued = bool(self._messages)
        return message
