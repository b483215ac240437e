"""A producer's side of the protocol: open, send, keep until acked, send again, end."""

import math
import secrets
from collections import deque
from collections.abc import Callable
from typing import Final

from trilane_protocol import data
from trilane_protocol.batches import Batch, merge, pack
from trilane_protocol.fields import Payload
from trilane_protocol.states import Status

from .checks import checked
from .errors import Cancelled, Closed, TrilaneError
from .inlet import Inlet
from .link import Link
from .party import Party

#: What a kept batch costs in memory beside its body.
_OVERHEAD: Final = 140
_SAME_DEADLINE: Final = 0.25


class Sender(Party):
    def __init__(self, link: Link, **options: object) -> None:
        super().__init__(link)
        self._opening = checked("open", key=secrets.token_hex(16), **options)
        self.stream: str = self._opening["stream"]
        #: These are known once the stream is open.
        self.content_type: str | None = None
        self.epoch: int | None = None
        self.incarnation: int | None = None
        #: How many chunks were handed in, and how many of those are stored.
        self.sent = self.stored = 0
        self.unacked_bytes = 0
        self.finished = False
        #: Hands in what is still being gathered, so that a failure can count it.
        self.before_failing: Callable[[], None] = lambda: None
        self.ending: Payload | None = None
        self.inlet = Inlet(self._ack_input) if options.get("input") else None
        #: Whether it was told to stop. ``on_cancel`` gets the seconds left.
        self.cancelled = self._unwanted = False
        self._cancel_at = math.inf
        self.on_cancel: Callable[[float], object] = lambda _: None
        self._unacked: deque[Batch] = deque()
        #: The start of each produce frame, while the stream is open on this connection.
        self._head: bytes | None = None

    @property
    def needs_server(self) -> bool:
        return self.epoch is None or self.stored < self.sent or self.ending is not None

    def send(self, chunks: list[str]) -> None:
        if self.error:
            self.error.unconfirmed += chunks
            return
        for batch in pack(self.sent, chunks):
            self._unacked.append(batch)
            self.unacked_bytes += len(batch.body) + _OVERHEAD
            if self._head:
                self.link.send(data.produce_frame(self._head, batch))
        self.sent += len(chunks)
        self._note_need()

    def end(self, status: str, exit_code: int | None) -> None:
        self.ending = checked(
            "end",
            stream=self.stream,
            incarnation=0,
            seq=self.sent,
            status=status,
            exitCode=exit_code,
        )
        if self.inlet:
            self.inlet.acknowledge()
        self._send_ending()
        self._note_need()
        self.news.set()

    def cancellation(self, detail: str = "") -> Cancelled:
        error = Cancelled(f"stream {self.stream!r} was cancelled{detail}")
        error.stream = self.stream
        return error

    def _note_need(self) -> None:
        if self.link.trouble and not self._head and not self.error:
            self.worry(self.link.trouble)

    def _identity(self) -> Payload:
        return {"stream": self.stream, "incarnation": self.incarnation, "epoch": self.epoch}

    def _send_ending(self) -> None:
        if self.ending and self._head:
            self.request("end", **self.ending | self._identity())

    def ask(self) -> None:
        # The same key gets the same incarnation, and the reply says how much of it is stored.
        self.request("open", **(self._opening | self._identity() if self.epoch else self._opening))

    def detach(self) -> None:
        self._head = None
        super().detach()

    def receive(self, message: Payload, size: int) -> None:
        match message["op"]:
            case "ack":
                self._confirm(message["seq"])
            case "opened":
                self._opened(message)
            case "input" if self.inlet:
                self.inlet.add(message)
                self.news.set()
            case "cancel":
                self._cancel(message["grace"])
            case "finished":
                self._confirm(self.sent)
                self.finished = True
                self.leave()

    def refused(self, message: Payload) -> None:
        if message.get("cancelled"):
            self._cancel(0)
            self.fail(self.cancellation(", and takes no more"))
        else:
            super().refused(message)

    def _cancel(self, grace: float) -> None:
        """It comes again on each connection, and counts again only if it leaves less time."""
        deadline = self.link.loop.time() + grace
        if deadline < self._cancel_at - _SAME_DEADLINE:
            self.cancelled, self._cancel_at = True, deadline
            self.link.loop.call_soon(self.on_cancel, grace)
            self.news.set()

    def give_up_opening(self) -> None:
        """If the server has been asked, the attempt may have begun, and then needs an ending."""
        if self.id in self.link.by_id and not self.error:
            self._unwanted = True
            self.end(Status.CANCELLED, None)
        else:
            self.fail(Closed("the producer was never opened"))

    def setback(self, trouble: str) -> None:
        if self._unwanted:
            self.fail(Closed("the producer was never opened"))
        else:
            super().setback(trouble)

    def _ack_input(self, number: int) -> None:
        if self._head:
            self.request("ack-input", stream=self.stream, number=number)

    def _opened(self, message: Payload) -> None:
        if not self.stored <= message["seq"] <= self.sent:
            self.fail(
                TrilaneError(
                    f"stream {self.stream!r}: the server confirmed {self.stored} chunks, and now "
                    f"has {message['seq']}; its data folder has been replaced or damaged"
                )
            )
            return
        first_time = self.epoch is None
        self.epoch, self.incarnation = message["epoch"], message["incarnation"]
        self.content_type = message["contentType"]
        self._confirm(message["seq"])
        if first_time or not self.needs_server:
            self.progressed()
        self._head = data.produce_head(id=self.id, **self._identity())
        for batch in merge(self._unacked):
            self.link.send(data.produce_frame(self._head, batch))
        self._send_ending()
        self.news.set()

    def _confirm(self, seq: int) -> None:
        if seq > self.stored:
            self.stored = seq
            unacked = self._unacked
            while unacked and unacked[0].end <= seq:
                self.unacked_bytes -= len(unacked.popleft().body) + _OVERHEAD
            self.progressed()
            self.news.set()

    def fail(self, error: TrilaneError) -> None:
        if not self.error:
            self.before_failing()
            for batch in self._unacked:
                error.unconfirmed += batch.cut(self.stored, batch.end).chunks()
            self._unacked.clear()
        super().fail(error)
