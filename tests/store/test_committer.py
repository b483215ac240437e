import asyncio

import pytest

from tests.support.clock import until
from tests.support.server import Disk, commit
from tests.support.stores import StoreTime, contents, produce
from trilane_protocol.errors import Refusal
from trilane_store.committer import Committer
from trilane_store.sqlite import SQLiteStore, layout


@pytest.fixture
def time():
    return StoreTime()


@pytest.fixture
async def store(tmp_path, time):
    store = await SQLiteStore.open(tmp_path / "data", time)
    yield store
    await store.close()


@pytest.fixture
async def committer(store):
    committer = Committer(store)
    yield committer
    await committer.close()


async def test_what_arrives_during_a_commit_shares_the_next(store, committer):
    disk, answers = Disk(store), []
    disk.ready.clear()
    for seq in range(50):
        committer.submit(produce(["x"], seq), 10, lambda _, __, stream: answers.append(stream.seq))
        await asyncio.sleep(0)
    assert (answers, committer.pending_bytes) == ([], 500)
    disk.ready.set()
    await committer.settled()
    assert (answers, committer.pending_bytes) == (list(range(1, 51)), 0)
    assert len(disk.groups) == 2


async def test_a_failed_commit_is_refused_with_what_is_stored(store, committer):
    disk = Disk(store)
    await commit(committer, produce(["a"], 0))
    disk.broken = True
    with pytest.raises(Refusal) as refused:
        await commit(committer, produce(["b"], 1))
    assert (refused.value.code, refused.value.details) == ("unavailable", {"seq": 1})
    disk.broken = False
    assert (await commit(committer, produce(["b"], 1))).seq == 2


async def test_closing_commits_what_is_queued(store, committer):
    committer.submit(produce(["a"]), 0, lambda *_: None)
    await committer.close()
    assert await contents(store) == ["a"]


async def test_an_idle_store_is_tidied(store, committer, clock, time):
    await commit(committer, produce(["a"]))
    assert store._layout.tails
    time.now += layout.SEAL_AFTER_MS
    await clock.advance(6)
    await until(lambda: not store._layout.tails)
    assert await contents(store) == ["a"]
