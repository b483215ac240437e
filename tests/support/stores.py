from contextlib import asynccontextmanager

from trilane_protocol.batches import pack
from trilane_protocol.errors import Refusal
from trilane_protocol.requests import Produce
from trilane_store import rules
from trilane_store.operations import Procedure
from trilane_store.sqlite import SQLiteStore


class StoreTime:
    def __init__(self):
        self.now = 1_800_000_000_000

    def __call__(self):
        return self.now


@asynccontextmanager
async def opened(data, *clock):
    store = await SQLiteStore.open(data, *clock)
    try:
        yield store
    finally:
        await store.close()


def produce(chunks, seq=None, incarnation=1, stream="s", epoch=None):
    return Produce(stream, incarnation, seq, pack(seq or 0, chunks), epoch)


async def do(store, operation):
    (outcome,) = await store.write([operation])
    assert not isinstance(outcome, Refusal), outcome
    return outcome


async def refused(store, operation):
    (outcome,) = await store.write([operation])
    assert isinstance(outcome, Refusal), outcome
    return outcome.code, outcome.details


async def contents(store, name="s", offset=0, size=100_000):
    stream = await store.stream(name)
    chunks = []
    while batches := await store.read(stream, offset, size):
        for batch in batches:
            assert batch.offset <= offset < batch.end
            chunks += (batch.chunks() or [None] * batch.count)[offset - batch.offset :]
            offset = batch.end
    assert offset == stream.next_offset
    return chunks


def _by_rule(name, rule):
    async def run(view):
        stream = await view.stream(name)
        return view.move(stream, rule(stream))

    return Procedure(run, [name])


def trim(name, before):
    return _by_rule(name, lambda stream: rules.trim(stream, before))


def delete(name):
    return _by_rule(name, rules.delete)


async def tidy(store):
    while await store.tidy():
        pass
