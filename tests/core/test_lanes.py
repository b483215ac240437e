"""The lanes, with no socket, store or event loop."""

import pytest

from trilane.core.consumer import ROUND_BYTES, TURN_BYTES, Consumer, Scheduler
from trilane.core.credit import Credit
from trilane.core.feed import Feed
from trilane.core.subscription import Subscription
from trilane_protocol.batches import pack
from trilane_protocol.frames import Lane
from trilane_protocol.requests import Subscribe
from trilane_store.model import Stream


class Words:
    """A dialect in which each batch is a word, padded to the size of its chunks."""

    def most_chunks(self, stream):
        return 10**9

    def subscribed(self, *_):
        return b""

    def renderer(self, stream, lane):
        return lambda batch: f"{stream}{batch.offset} ".encode().ljust(len(batch.body))


class Bench:
    def __init__(self):
        self.planned, self.writes = [], []
        self.scheduler = Scheduler(self.planned.append)
        self.consumer = self.new_consumer()

    def new_consumer(self):
        return Consumer(self.scheduler, Words(), self.writes.append)

    def subscribe(self, name, chunks, lane=Lane.BULK, credit=None, consumer=None):
        """Each chunk fills a turn."""
        feed = Feed(name, lambda _: None)
        feed.stream = Stream(name, next_offset=chunks)
        for offset in range(chunks):
            feed.ring.append(pack(offset, ["x" * TURN_BYTES])[0])
        consumer = consumer or self.consumer
        request = Subscribe(name, lane=lane)
        subscription = Subscription(consumer, feed, None, request, credit or Credit(10**9))
        consumer.subscriptions[name], feed.subscriptions[subscription] = subscription, None
        subscription.wake()

    def run(self, rounds=10**6):
        while self.planned and rounds:
            self.planned.pop()()
            rounds -= 1
        words = b"".join(self.writes).decode().split()
        self.writes.clear()
        return words


@pytest.fixture
def bench():
    return Bench()


def test_control_then_interactive_then_bulk(bench):
    bench.subscribe("bulk", 30)
    sent = len(bench.run(1))
    assert 0 < sent < 30
    bench.subscribe("keys", 2, Lane.INTERACTIVE)
    bench.consumer.tell(b"reply ")
    assert bench.run() == ["reply", "keys0", "keys1", *(f"bulk{n}" for n in range(sent, 30))]


def test_round_robin_within_a_lane(bench):
    bench.subscribe("a", 3)
    bench.subscribe("b", 2)
    assert bench.run() == ["a0", "b0", "a1", "b1", "a2"]


def test_only_control_is_written_while_the_transport_is_paused(bench):
    bench.subscribe("a", 2)
    bench.subscribe("b", 2, Lane.INTERACTIVE)
    bench.consumer.pause()
    bench.consumer.tell(b"reply ")
    assert (bench.run(), bench.consumer.unread_bytes) == (["reply"], 6)
    bench.consumer.unsubscribe("b")
    bench.consumer.resume()
    assert bench.run() == ["a0", "a1"]


def test_an_interactive_subscription_without_credit_does_not_block_bulk(bench):
    bench.subscribe("keys", 2, Lane.INTERACTIVE, Credit(1))
    bench.subscribe("bulk", 1)
    assert bench.run() == ["keys0", "bulk0"]


def test_shared_credit_is_taken_in_turn_even_one_at_a_time(bench):
    credit = Credit()
    for name in "abc":
        bench.subscribe(name, 9, credit=credit)
    assert bench.run() == []
    words = []
    for _ in range(5):
        credit.grant(1)
        words += bench.run()
    assert words == ["a0", "b0", "c0", "a1", "b1"]


def test_a_later_message_on_a_topic_replaces_an_earlier_and_keeps_its_own_place(bench):
    bench.consumer.tell(b"ack1 ", "ack")
    bench.consumer.tell(b"error ")
    bench.consumer.tell(b"ack2 ", "ack")
    assert bench.run() == ["error", "ack2"]


def test_a_round_is_bounded_and_everybody_goes_before_anybody_goes_again(bench):
    for number in range(50):
        bench.subscribe(f"s{number}-", 2, consumer=bench.new_consumer())
    first = bench.run(1)
    assert len(first) <= ROUND_BYTES // TURN_BYTES + 1
    assert first + bench.run() == [f"s{n}-{offset}" for offset in range(2) for n in range(50)]
