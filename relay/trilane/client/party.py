"""What uses a link, and carries on across its breaks."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator

from trilane_protocol import frames
from trilane_protocol.errors import Code
from trilane_protocol.fields import Payload

from .errors import TrilaneError, Unreachable, refusal
from .link import Link, backoff


class Party(ABC):
    """A producer, subscription or call: it asks again after each break, until its patience ends.

    Each time it asks under a new id, so that answers to what it asked before find nobody.
    """

    def __init__(self, link: Link) -> None:
        self.link = link
        self.error: TrilaneError | None = None
        self.id = 0
        #: Set whenever there is news for whoever waits on this party.
        self.news = asyncio.Event()
        self._retry: asyncio.TimerHandle | None = None
        self._delays: Iterator[float] | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._trouble = ""

    @abstractmethod
    def ask(self) -> None:
        """Send the request that picks up where things stand."""

    @abstractmethod
    def receive(self, message: Payload, size: int) -> None: ...

    @property
    def needs_server(self) -> bool:
        """Whether it has reason to give up on a server that stays away."""
        return True

    def join(self) -> None:
        link = self.link
        link.parties[self] = None
        if link.failure:
            self.fail(type(link.failure)(link.failure.args[0]))
        elif link.connected:
            self.attach()
        elif link.trouble:
            self.setback(link.trouble)

    def attach(self) -> None:
        self.detach()
        self.id = self.link.new_id()
        self.link.by_id[self.id] = self
        self.ask()

    def detach(self) -> None:
        """Hear no more of what was asked so far."""
        self.link.by_id.pop(self.id, None)
        if self._retry:
            self._retry.cancel()
            self._retry = None

    def request(self, op: str, **fields: object) -> None:
        payload = {key: value for key, value in fields.items() if value is not None}
        self.link.send(frames.encode({"op": op, "id": self.id, **payload}))

    def refused(self, message: Payload) -> None:
        if message.get("retry", message["code"] in (Code.UNAVAILABLE, Code.SEQUENCE_GAP)):
            self.setback(message["message"])
            self._delays = self._delays or backoff()
            self._retry = self.link.loop.call_later(next(self._delays), self.attach)
        else:
            error = refusal(message["code"], message["message"], message.get("stream"))
            error.details = message
            self.fail(error)

    def setback(self, trouble: str) -> None:
        self.detach()
        self.worry(trouble)

    def worry(self, trouble: str) -> None:
        """Start the clock, unless it is running."""
        self._trouble = trouble
        if self._deadline is None and self.needs_server:
            loop = self.link.loop
            self._deadline = loop.call_later(0, self._check_patience, loop.time())

    def _check_patience(self, since: float) -> None:
        waited = self.link.loop.time() - since
        if (left := self.link.options.retry_for - waited) > 0:
            # In steps, because the patience can be changed meanwhile.
            self._deadline = self.link.loop.call_later(min(left, 0.5), self._check_patience, since)
        else:
            self.fail(Unreachable(f"{self._trouble}; gave up after {waited:.0f} s"))

    def progressed(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = self._delays = None

    def leave(self) -> None:
        self.detach()
        self.progressed()
        self.link.remove(self)
        self.news.set()

    def fail(self, error: TrilaneError) -> None:
        self.error = self.error or error
        self.leave()

    async def wait(self) -> None:
        """Wait for news. Raises if the party has failed."""
        if self.error:
            raise self.error
        self.news.clear()
        await self.news.wait()
