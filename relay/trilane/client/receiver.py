"""A subscription's side of the protocol: subscribe, resume, grant credit, checkpoint."""

import asyncio
from collections import deque
from typing import Final, NamedTuple

from trilane_protocol.errors import Code
from trilane_protocol.fields import Payload
from trilane_protocol.states import ENDINGS, Status

from .calls import Call
from .errors import Gap, TrilaneError, refusal
from .link import Link
from .party import Party

#: Credit counts chunks, so it is granted for about this many bytes of chunks like the last ones.
WINDOW_BYTES: Final = 4 << 20
_FIRST_CREDIT: Final = 256
_TAKE_BYTES: Final = 256 << 10
#: If chunks grow so much that this many bytes wait, the subscription is suspended.
MAX_WAITING_BYTES: Final = 16 << 20
#: What a chunk and a batch cost in memory beside their text.
_PER_CHUNK: Final = 60
_PER_BATCH: Final = 200
CHECKPOINT_SECONDS: Final = 1.0


class Ending(NamedTuple):
    status: str
    exit_code: int | None


class Arrival(NamedTuple):
    offset: int
    texts: list[str]
    incarnation: int
    size: int
    #: How many offsets were erased here, if it has no texts.
    erased: int = 0


class Receiver(Party):
    def __init__(self, link: Link, home: Link, start: Payload, follow: bool) -> None:
        """Checkpoints go by ``home``, which outlasts the subscription."""
        super().__init__(link)
        self._home = home
        self.stream: str = start["stream"]
        self.cursor: str | None = start.get("cursor")
        self.epoch: int | None = start.get("epoch")
        self.content_type: str | None = None
        self.ending: Ending | None = None
        #: The caller has finished with every chunk before this offset. It may set it in any thread.
        self.finished: int | None = None
        #: The erased ranges that the caller has passed.
        self.erased: list[range] = []
        self._start = start
        self._follow = follow
        self._arrivals: deque[Arrival] = deque()
        self._waiting_bytes = 0
        #: The offsets up to which chunks have come, are taken, have credit, and are wanted.
        self._received = self._taken = self._granted = 0
        self._stop: int | None = None
        self._credit = _FIRST_CREDIT
        self._incarnation = 0
        self._live = self._suspended = self._over = False
        self._saved: int | None = None
        self._saving: Call | None = None
        self._timer: asyncio.TimerHandle | None = None

    def join(self) -> None:
        self.link.by_stream[self.stream] = self
        super().join()

    @property
    def needs_server(self) -> bool:
        return not self._arrivals

    def ask(self) -> None:
        if self._suspended:
            return
        start = self._start
        if self.finished is not None:
            start = {"stream": self.stream, "lane": start.get("lane")}
            start |= {"from": self._received, "epoch": self.epoch}
        self.request("subscribe", credit=self._credit, **start)

    def detach(self) -> None:
        self._live = False
        super().detach()

    def receive(self, message: Payload, size: int) -> None:
        op = message.get("op")
        if op == "subscribed" and (self._live or "id" in message):
            self._subscribed(message)
        elif not self._live:
            return  # From the subscription that this one replaces.
        elif op is None:
            self._data(message["offset"], message["chunks"], size)
        elif op == "erased":
            self._erased(message["offset"], message["count"])
        elif op == "started":
            self._incarnation = message["incarnation"]
        elif op == "ended" and self._follow:
            self.ending = Ending(message["status"], message.get("exitCode"))
            self.leave()

    def _subscribed(self, message: Payload) -> None:
        offset, epoch, status = message["offset"], message["epoch"], message["status"]
        if status == Status.ABSENT and not self._follow and self.finished is None:
            self.fail(refusal(Code.NOT_FOUND, "there is no such stream", self.stream))
            return
        if message["gap"]:
            self.fail(Gap(f"stream {self.stream!r} has a gap: {self._why(message)}", offset, epoch))
            return
        if self.finished is None:
            self._received = self._taken = self.finished = offset
            if self.cursor:
                self._timer = self.link.loop.call_later(CHECKPOINT_SECONDS, self._tick)
            if not self._follow:
                self._stop = message["nextOffset"]
                if status in ENDINGS:
                    self.ending = Ending(status, message.get("exitCode"))
        if not self._live:
            self._granted = offset + self._credit
        self.epoch, self._live = epoch, True
        self.content_type = message.get("contentType")
        self._incarnation = message.get("incarnation", 0)
        # A server that takes the subscription, but then cannot read the stream, is no progress.
        if offset == message["nextOffset"]:
            self.progressed()
        self.news.set()
        if offset == self._stop:
            self.leave()

    def _why(self, message: Payload) -> str:
        if message["status"] == Status.ABSENT:
            return "it does not exist, or no longer"
        if self.epoch not in (None, message["epoch"]):
            return "its history was replaced"
        return f"that position is not in it; it can be read from offset {message['offset']}"

    def _data(self, offset: int, texts: list[str], size: int) -> None:
        if self._stop is not None:
            del texts[self._stop - offset :]
        self._arrive(Arrival(offset, texts, self._incarnation, size + _PER_CHUNK * len(texts)))

    def _erased(self, offset: int, count: int) -> None:
        self._granted += count
        if self._stop is not None:
            count = min(count, self._stop - offset)
        self._arrive(Arrival(offset, [], self._incarnation, 0, count))

    def _arrive(self, arrival: Arrival) -> None:
        if arrival.offset != self._received:
            due = self._received
            self.fail(TrilaneError(f"the server sent offset {arrival.offset} when {due} was due"))
            return
        self._arrivals.append(arrival)
        self._waiting_bytes += arrival.size + _PER_BATCH
        self._received += len(arrival.texts) + arrival.erased
        self.progressed()
        self.news.set()
        if self._received == self._stop:
            self.leave()
        elif self._waiting_bytes > MAX_WAITING_BYTES:
            # Not reading the socket would also hold up everybody else's acks and chunks.
            self._suspended = True
            self._unsubscribe()

    def _unsubscribe(self) -> None:
        self.detach()
        self.request("unsubscribe", stream=self.stream)

    async def next(self) -> Arrival | None:
        """The next batch, or None after the last. A failure comes after the chunks before it."""
        while not self._arrivals:
            if self._over:
                await self._conclude()
                return None
            if self.link.trouble and not self._live:
                self.worry(self.link.trouble)
            await self.wait()
        arrival = self._take()
        self._taken = arrival.offset + len(arrival.texts) + arrival.erased
        if arrival.erased:
            self.erased.append(range(arrival.offset, self._taken))
        else:
            self._credit = max(WINDOW_BYTES * len(arrival.texts) // arrival.size, 2)
        if self._live:
            if 2 * (self._granted - self._taken) <= self._credit:
                more = self._taken + self._credit - self._granted
                self._granted += more
                self.request("credit", stream=self.stream, credit=more)
        elif self._suspended and not self._over and self._waiting_bytes < WINDOW_BYTES:
            self._suspended = False
            self.attach()
        return arrival

    def _take(self) -> Arrival:
        """Several arrivals as one, since for a blocking caller each is a trip between threads."""
        arrivals = self._arrivals
        offset, texts, incarnation, size, erased = arrivals.popleft()
        count = 1
        while arrivals and size < _TAKE_BYTES and arrivals[0].incarnation == incarnation:
            if erased or arrivals[0].erased:
                break
            more = arrivals.popleft()
            texts += more.texts
            size += more.size
            count += 1
        self._waiting_bytes -= size + count * _PER_BATCH
        return Arrival(offset, texts, incarnation, size, erased)

    async def _conclude(self) -> None:
        self._stop_ticking()
        if self.error:
            self.save()
            raise self.error
        await self.saved()

    def leave(self) -> None:
        """Take no more from the server. What has arrived can still be read."""
        if not self._over:
            self._over = True
            if self.link.by_stream.get(self.stream) is self:
                del self.link.by_stream[self.stream]
                self._unsubscribe()
        super().leave()

    def close(self) -> None:
        """Stop for good, and start to save the cursor."""
        self.leave()
        self._arrivals.clear()
        self._stop_ticking()
        self.save()

    # The cursor

    def _tick(self) -> None:
        self._timer = self.link.loop.call_later(CHECKPOINT_SECONDS, self._tick)
        if self._saving not in self._home.parties:
            self.save()

    def _stop_ticking(self) -> None:
        if self._timer:
            self._timer.cancel()

    def save(self) -> None:
        offset = self.finished
        failed = self._saving is not None and self._saving.error is not None
        if self.cursor and self.epoch and offset is not None and (offset != self._saved or failed):
            self._saved = offset
            place = {"stream": self.stream, "cursor": self.cursor, "epoch": self.epoch}
            self._saving = Call(self._home, "checkpoint", offset=offset, **place)

    async def saved(self) -> None:
        self.save()
        if self._saving:
            await self._saving.result()
