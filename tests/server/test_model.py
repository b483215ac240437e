"""Producers, consumers, credit, reconnects and restarts in any order, against a simple model."""

import asyncio
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.server import LocalServer
from tests.support.stores import contents
from trilane.core.hub import Bounds
from trilane_store.sqlite import layout

names = st.sampled_from("ab")
viewers = st.integers(0, 1)
credits = st.integers(0, 12) | st.just(1000)
texts = st.lists(st.sampled_from(["", "x", '","', "\ud83d", "\udc80", "é" * 90]), max_size=8)


@dataclass
class ModelStream:
    chunks: list = field(default_factory=list)
    #: Each attempt's offset and incarnation.
    attempts: list = field(default_factory=list)
    status: str = "absent"
    epoch: int | None = None
    cursor: int | None = None

    @property
    def incarnation(self):
        return self.attempts[-1][1] if self.attempts else 0

    @property
    def own_chunks(self):
        return self.chunks[self.attempts[-1][0] :]


@dataclass
class ModelSubscription:
    offset: int
    credit: int
    next_attempt: int
    told_ending_of: int = 0


class Relay(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.runner = asyncio.Runner()
        self.streams = {name: ModelStream() for name in "ab"}
        self.keys = self.restarts = 0
        self.server = LocalServer(self.folder / "data", bounds=Bounds(ring=900, backlog=1))
        self.run(self.server.start())
        self.connect_all()

    def run(self, coroutine):
        return self.runner.run(asyncio.wait_for(coroutine, 20))

    def teardown(self):
        self.run(self.server.__aexit__())
        self.runner.close()
        shutil.rmtree(self.folder)

    def connect_all(self):
        self.agent = self.run(self.server.wire())
        self.wires = [self.run(self.server.wire()) for _ in range(2)]
        self.subscriptions = [{}, {}]

    def ask(self, op, **fields):
        return self.run(self.agent.ask(op, **fields))

    @rule(name=names)
    def open(self, name):
        stream = self.streams[name]
        self.keys += 1
        opened = self.ask("open", stream=name, key=f"k{self.keys}")
        assert (opened["incarnation"], opened["nextOffset"]) == (
            stream.incarnation + 1,
            len(stream.chunks),
        )
        assert stream.epoch in (None, opened["epoch"])
        stream.attempts.append((len(stream.chunks), opened["incarnation"]))
        stream.status, stream.epoch = "open", opened["epoch"]

    @rule(name=names, new=texts, resent=st.integers(0, 5), fault=st.integers(0, 9))
    def produce(self, name, new, resent, fault):
        stream = self.streams[name]
        if not stream.attempts:
            self.open(name)
        own = stream.own_chunks
        seq = max(len(own) - resent, 0)
        request = {"incarnation": stream.incarnation, "seq": seq, "chunks": own[seq:] + new}
        expected = "ended" if new and stream.status != "open" else None
        if fault == 8:
            request["incarnation"] -= 1
            expected = "fenced"
        elif fault == 9:
            request |= {"seq": len(own) + 1, "chunks": new}
            expected = expected or "sequence-gap"
        reply = self.ask("produce", stream=name, epoch=stream.epoch, **request)
        assert reply.get("code") == expected
        if not expected:
            stream.chunks += new
            assert (reply["seq"], reply["nextOffset"]) == (len(own + new), len(stream.chunks))

    @rule(name=names, status=st.sampled_from(["completed", "failed"]))
    def end(self, name, status):
        stream = self.streams[name]
        if stream.status == "open":
            place = {"incarnation": stream.incarnation, "seq": len(stream.own_chunks)}
            assert self.ask("end", stream=name, status=status, **place)["op"] == "finished"
            stream.status = status

    @rule(viewer=viewers, name=names, credit=credits, data=st.data())
    def subscribe(self, viewer, name, credit, data):
        stream = self.streams[name]
        offset = data.draw(st.none() | st.integers(0, len(stream.chunks)))
        start = {"cursor": "c"} if offset is None else {"from": offset}
        offset = (stream.cursor or 0) if offset is None else offset
        reply = self.run(self.wires[viewer].ask("subscribe", stream=name, credit=credit, **start))
        assert (reply["offset"], reply["gap"], reply["status"]) == (offset, False, stream.status)
        passed = sum(began < offset for began, _ in stream.attempts)
        self.subscriptions[viewer][name] = ModelSubscription(offset, credit, passed)

    @rule(viewer=viewers, name=names, credit=credits)
    def grant(self, viewer, name, credit):
        if subscription := self.subscriptions[viewer].get(name):
            self.run(self.wires[viewer].send("credit", stream=name, credit=credit))
            subscription.credit += credit

    @rule(viewer=viewers, name=names)
    def checkpoint(self, viewer, name):
        stream, subscription = self.streams[name], self.subscriptions[viewer].get(name)
        if subscription and stream.epoch:
            place = {"offset": subscription.offset, "epoch": stream.epoch}
            assert self.ask("checkpoint", stream=name, cursor="c", **place)["op"] == "checkpointed"
            stream.cursor = subscription.offset

    async def resume(self, viewer):
        self.wires[viewer] = wire = await self.server.wire()
        for name, old in self.subscriptions[viewer].items():
            stream = self.streams[name]
            await wire.send(
                "subscribe", stream=name, from_=old.offset, epoch=stream.epoch, credit=old.credit
            )
            old.next_attempt = sum(began < old.offset for began, _ in stream.attempts)
            old.told_ending_of = 0

    @rule(viewer=viewers)
    def reconnect(self, viewer):
        self.wires[viewer].abort()
        self.run(self.resume(viewer))

    @precondition(lambda self: self.restarts < 2 and any(s.chunks for s in self.streams.values()))
    @rule(killed=st.booleans())
    def restart(self, killed):
        self.restarts += 1
        self.run(self.server.crash() if killed else self.server.restart())
        self.agent = self.run(self.server.wire())
        for viewer in range(2):
            self.run(self.resume(viewer))

    def due(self, name, subscription):
        """What a subscription is owed now, a chunk or a marker at a time."""
        stream = self.streams[name]
        while True:
            for began, incarnation in stream.attempts[subscription.next_attempt :]:
                if began == subscription.offset:
                    subscription.next_attempt += 1
                    yield "started", began, incarnation
            if subscription.offset == len(stream.chunks):
                break
            if not subscription.credit:
                return
            yield subscription.offset, stream.chunks[subscription.offset]
            subscription.offset += 1
            subscription.credit -= 1
        ended = stream.status not in ("open", "absent")
        if ended and subscription.told_ending_of != stream.incarnation:
            subscription.told_ending_of = stream.incarnation
            yield "ended", subscription.offset, stream.status

    async def compare(self, wire, subscriptions):
        expected = {name: list(self.due(name, s)) for name, s in subscriptions.items()}
        received = {name: [] for name in subscriptions}

        def note(message):
            events = received[message["stream"]]
            match message.get("op"):
                case None:
                    events += enumerate(message["chunks"], message["offset"])
                case "started":
                    events.append(("started", message["offset"], message["incarnation"]))
                case "ended":
                    events.append(("ended", message["nextOffset"], message["status"]))
                case op:
                    assert (op, message.get("gap")) == ("subscribed", False)

        while any(len(received[name]) < len(expected[name]) for name in expected):
            note(await wire.receive())
        while self.server.services.tasks or not await self.quiet(wire, note):
            await asyncio.sleep(0)
        assert received == expected

    async def quiet(self, wire, note):
        messages = await wire.rest()
        for message in messages:
            note(message)
        return not messages

    @invariant()
    def viewers_get_exactly_what_is_due(self):
        for wire, subscriptions in zip(self.wires, self.subscriptions, strict=True):
            self.run(self.compare(wire, subscriptions))

    @invariant()
    def the_store_holds_exactly_what_was_acked(self):
        for name, stream in self.streams.items():
            assert self.run(contents(self.server.services.store, name)) == stream.chunks


def test_the_relay_agrees_with_its_model(monkeypatch):
    monkeypatch.setattr(layout, "SEAL_BYTES", 500)
    monkeypatch.setattr(layout, "_SEAL_SPREAD", 200)
    run_state_machine_as_test(Relay, settings=settings(max_examples=25, stateful_step_count=80))
