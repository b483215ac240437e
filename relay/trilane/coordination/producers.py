"""Which connection produces each stream, so that it can be steered, or missed."""

import asyncio
from collections import deque
from functools import partial

from trilane_protocol import jsontext
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import RequestId
from trilane_protocol.frames import Lane
from trilane_protocol.limits import INPUT_WINDOW
from trilane_protocol.states import Status
from trilane_store import rules
from trilane_store.committer import Committer
from trilane_store.interface import Store
from trilane_store.model import Record, Stream
from trilane_store.operations import Procedure
from trilane_store.view import View

from . import messages, steering
from .absences import Absences
from .background import Background, persistently
from .peers import Peer


class Hold:
    """One connection's part in one incarnation. One that reconnects may briefly have two."""

    __slots__ = ("attempt", "cancel_at", "id", "inbox", "name", "news", "peer", "pump", "unacked")

    def __init__(self, peer: Peer, stream: Stream, id: RequestId) -> None:
        self.peer = peer
        self.name = stream.name
        self.attempt = stream.id, stream.incarnation
        #: Of the request that began it. What it is sent carries this.
        self.id = id
        #: The deadline of the last cancel that it was sent.
        self.cancel_at: int | None = None
        #: The rest is only for one that takes input.
        self.inbox: str | None = None
        self.pump: asyncio.Task[None] | None = None
        self.unacked: deque[int]
        self.news: asyncio.Event


class Producers:
    def __init__(
        self, store: Store, committer: Committer, background: Background, grace: float
    ) -> None:
        self._store = store
        self._committer = committer
        self._background = background
        self._holds: dict[str, list[Hold]] = {}
        self._by_inbox: dict[str, list[Hold]] = {}
        self.absences = Absences(store, committer, background, grace, self._holds.__contains__)

    def attach(self, peer: Peer, stream: Stream, id: RequestId, opened: bool = False) -> None:
        """The peer has opened the stream or written to it, and so left it in this state."""
        hold = Hold(peer, stream, id)
        self._pass_on_cancel(hold, stream)
        others = list(self._holds.get(stream.name, ()))
        if stream.status is not Status.OPEN and (earlier := peer.holds.get(stream.name)):
            self._drop(earlier)
        if stream.status is not Status.OPEN or any(o.attempt > hold.attempt for o in others):
            return
        for other in others:
            if other.attempt < hold.attempt:
                self._replace(other, stream)
            elif other.peer is peer:
                self._drop(other)
        self._holds.setdefault(stream.name, []).append(hold)
        peer.holds[stream.name] = hold
        self.absences.end(stream.name)
        if peer.gone:
            self.leave(peer)
        elif opened and stream.takes_input:
            hold.inbox, hold.unacked, hold.news = (
                steering.inbox_of(stream),
                deque(),
                asyncio.Event(),
            )
            self._by_inbox.setdefault(hold.inbox, []).append(hold)
            hold.pump = self._background.start(self._pump(hold))

    def leave(self, peer: Peer) -> None:
        for hold in list(peer.holds.values()):
            self._drop(hold)
            if hold.name not in self._holds:
                self.absences.begin(hold.name)

    def _replace(self, hold: Hold, stream: Stream) -> None:
        """One that waits for input would otherwise never find out."""
        self._drop(hold)
        if hold.inbox:
            gone = Refusal(Code.CONFLICT, "the stream was deleted")
            refusal = rules.fenced(stream, hold.attempt[1]) if stream.epoch else gone
            hold.peer.consumer.refuse(refusal, hold.name, hold.id)

    def _drop(self, hold: Hold) -> None:
        del hold.peer.holds[hold.name]
        for index, key in ((self._holds, hold.name), (self._by_inbox, hold.inbox)):
            if key is not None:
                index[key].remove(hold)
                if not index[key]:
                    del index[key]
        if hold.pump:
            hold.pump.cancel()

    def revised(self, stream: Stream) -> None:
        if stream.status is not Status.OPEN:
            self.absences.end(stream.name)
        for hold in list(self._holds.get(stream.name, ())):
            if hold.attempt > (stream.id, stream.incarnation) and stream.epoch is not None:
                continue
            if hold.attempt != (stream.id, stream.incarnation):
                self._replace(hold, stream)
            elif stream.status is Status.ABANDONED:  # It came back in that very commit.
                self._background.start(self._bring_back(stream))
            else:
                self._pass_on_cancel(hold, stream)
                if stream.status is not Status.OPEN:
                    self._drop(hold)

    async def _bring_back(self, abandoned: Stream) -> None:
        async def reopen(view: View) -> None:
            stream = await view.stream(abandoned.name)
            if stream.name in self._holds:
                view.move(stream, rules.come_back(stream, view.now))

        await persistently(partial(self._committer.perform, Procedure(reopen, [abandoned.name])))

    def _pass_on_cancel(self, hold: Hold, stream: Stream) -> None:
        if stream.cancel_at is not None and stream.cancel_at != hold.cancel_at:
            hold.cancel_at = stream.cancel_at
            grace = max(stream.cancel_at - self._store.now, 0) / 1000
            cancel = {"stream": stream.name, "incarnation": stream.incarnation, "grace": grace}
            hold.peer.tell("cancel", cancel, hold.id)

    def input_written(self, records: dict[str, Record | None]) -> None:
        for id, record in records.items():
            for hold in self._by_inbox.get(messages.inbox_of(id), ()) if record else ():
                hold.news.set()

    def input_acked(self, hold: Hold, number: int) -> Procedure:
        """Open the window, and return what removes the input. If that fails, a later one will."""
        while hold.unacked and hold.unacked[0] <= number:
            hold.unacked.popleft()
        hold.news.set()
        return Procedure(partial(steering.ack, inbox=hold.inbox or "", number=number))

    async def _pump(self, hold: Hold) -> None:
        """Send the input that is stored, from the first that was never acked."""
        table, after = steering.INPUT, ""
        read = partial(self._store.records, table.name, messages.prefix_of(hold.inbox or ""))
        while True:
            hold.news.clear()
            room = INPUT_WINDOW - len(hold.unacked)
            for record in await persistently(partial(read, after, room)):
                message, after = table.value(record), record.id
                hold.unacked.append(message.number)
                head = {"stream": hold.name, "number": message.number, "sender": message.sender}
                hold.peer.tell(
                    "input", head | jsontext.loads(message.body), hold.id, Lane.INTERACTIVE
                )
            await hold.news.wait()
