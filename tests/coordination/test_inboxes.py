import asyncio
import contextlib

import pytest

import trilane
from tests.support.clock import until
from tests.support.proxy import Proxy
from tests.support.reading import listed, texts, waiting
from trilane import Commit

pytestmark = pytest.mark.both_stores

DAY = 24 * 3600


def bodies(messages):
    return [message.body for message in messages]


async def kept(relay, state="queued"):
    return bodies(await listed(relay.inboxes.messages(state=state)))


async def test_an_id_is_its_senders_for_seven_days_even_once_consumed(relay, clock):
    async def send(sender):
        return await relay.inboxes.send("i", sender, id="1", sender=sender)

    first = await send("a")
    assert (await send("b")).duplicate is False
    async with await relay.inboxes.claim("", limit=9) as claim:
        assert bodies(claim.messages) == ["a", "b"]
        await claim.ack(claim.messages[0])
    await clock.advance(6.9 * DAY, step=DAY)
    assert await send("a") == ("i", first.number, True)
    await clock.advance(0.2 * DAY, step=DAY)
    assert (await send("a")).duplicate is False
    assert await kept(relay) == ["b", "a"]


async def test_claims_go_oldest_first_under_their_prefix_and_one_to_an_inbox(relay):
    for inbox in ["other/1", "job/z", "job/a", "job/z", "job/m"]:
        await relay.inboxes.send(inbox, inbox)
    claims = [await relay.inboxes.claim("job/", wait=0) for _ in range(4)]
    assert [claim and claim.inbox for claim in claims] == ["job/z", "job/a", "job/m", None]
    assert await relay.inboxes.claim(inbox="job/z", wait=0) is None
    await claims[0].commit(Commit().ack(claims[0].messages[0]), release=True)
    await claims[1].release()
    assert [(await relay.inboxes.claim("job/")).inbox for _ in "12"] == ["job/a", "job/z"]
    assert await relay.inboxes.claim(inbox="other", wait=0) is None


async def test_a_worker_that_dies_loses_nothing_and_its_late_ack_is_refused(
    server, relay, other, clock
):
    await relay.inboxes.send("i", "work")
    dead = await relay.inboxes.claim("", ttl=10)
    await server.crash()
    taking = asyncio.create_task(other.inboxes.claim(""))
    await until(lambda: waiting(server))
    await clock.advance(11)
    claim = await taking
    (message,) = claim.messages
    assert (claim.generation, claim.interrupted, message.attempts) == (2, True, 1)
    with pytest.raises(trilane.Fenced):
        await dead.commit(Commit().append("done", "by the dead").ack(message))
    await claim.commit(Commit().append("done", "by the living").ack(message))
    assert (await texts(relay, "done"), await kept(relay)) == (["by the living"], [])


async def test_an_ack_takes_the_claims_token_and_happens_once(relay):
    sent = await relay.inboxes.send("i", 1)
    claim = await relay.inboxes.claim("")
    for commit in (Commit(), Commit().under(claim.name, claim.generation)):
        with pytest.raises(trilane.Fenced, match="only the holder"):
            await relay.commit(commit.ack(sent))
    await claim.ack(sent)
    with pytest.raises(trilane.NotFound):
        await claim.ack(sent)


async def test_the_holders_commits_renew_a_claim_and_messages_do_not(relay, clock):
    for inbox in ("busy", "idle"):
        await relay.inboxes.send(inbox, 0)
    busy, _ = [await relay.inboxes.claim(inbox=inbox, ttl=10) for inbox in ("busy", "idle")]
    for _ in range(3):
        await clock.advance(6)
        await busy.commit(Commit().append("progress", "."))
        await relay.inboxes.send("idle", 1)
    assert [lease.name for lease in await listed(relay.leases.list("$inbox/"))] == ["$inbox/busy"]


async def test_an_interrupted_inbox_is_found_even_with_no_messages_left(relay, clock):
    for inbox in ("finished", "cut short"):
        await relay.inboxes.send(inbox, 0)
        claim = await relay.inboxes.claim(inbox=inbox, ttl=5)
        await claim.commit(Commit().ack(claim.messages[0]), release=inbox == "finished")
    assert await relay.inboxes.claim("", interrupted=True, wait=0) is None
    for _ in range(2):  # Until one that takes it up also finishes.
        await clock.advance(6)
        claim = await relay.inboxes.claim("", interrupted=True, ttl=5)
        assert (claim.inbox, claim.messages, claim.interrupted) == ("cut short", [], True)
        assert await relay.inboxes.claim("", wait=0) is None
    await claim.release()
    assert await relay.inboxes.claim("", interrupted=True, wait=0) is None


async def test_retries_wait_then_poison_and_can_be_requeued(server, relay, clock):
    sent = await relay.inboxes.send("i", "bad", max_attempts=2)
    async with await relay.inboxes.claim("") as claim:
        await claim.retry(claim.messages[0], "first error", delay=20)
    await server.restart()
    await clock.advance(15)
    assert await relay.inboxes.claim("", wait=0) is None
    assert await kept(relay, "delayed") == ["bad"]
    await clock.advance(6)
    async with await relay.inboxes.claim("") as claim:
        assert claim.messages[0][-2:] == (1, "first error")
        await claim.retry(claim.messages[0], "second error", delay=20)
    assert await relay.inboxes.receipt(sent) == ("poisoned", None, "second error")
    assert (await kept(relay, "poisoned"), await kept(relay)) == (["bad"], [])
    await relay.inboxes.requeue(sent)
    with pytest.raises(trilane.Conflict, match="is queued"):
        await relay.inboxes.requeue(sent)
    assert (await relay.inboxes.claim("")).messages[0].attempts == 0


async def test_a_message_that_ends_its_workers_poisons_only_itself(relay):
    for body in ["a", "killer", "b"]:
        await relay.inboxes.send("i", body, max_attempts=3)
    while claim := await relay.inboxes.claim("", limit=9, wait=0):
        with contextlib.suppress(ValueError):
            async with claim:
                if "killer" in bodies(claim.messages):
                    raise ValueError("it cannot be done")
                await claim.ack(*claim.messages)
    (poisoned,) = await listed(relay.inboxes.messages(state="poisoned"))
    assert (poisoned.body, poisoned.error) == ("killer", "ValueError: it cannot be done")


async def test_what_is_not_safe_to_repeat_goes_into_doubt_only_if_it_was_handed_over(relay, clock):
    first = await relay.inboxes.send("i", "pay 1", repeatable=False)
    await relay.inboxes.send("i", "pay 2", repeatable=False)
    assert bodies((await relay.inboxes.claim("", limit=9, ttl=5)).messages) == ["pay 1"]
    await clock.advance(6)
    assert (await relay.inboxes.receipt(first)).state == "in-doubt"
    assert (await kept(relay, "in-doubt"), await kept(relay)) == (["pay 1"], ["pay 2"])
    await relay.inboxes.discard(first, "it had gone through")
    assert await relay.inboxes.receipt(first) == ("acked", "it had gone through", None)


async def test_a_sender_is_woken_by_its_receipt_and_a_holder_by_a_message(server, relay, other):
    sent = await relay.inboxes.send("i", "question")
    assert (await relay.inboxes.receipt(sent, wait=0)).state == "queued"
    receipts = asyncio.gather(*(relay.inboxes.receipt(sent) for _ in range(3)))
    async with await other.inboxes.claim("") as claim:
        await until(lambda: waiting(server) == 3)
        await claim.ack(claim.messages[0], {"answer": 42})
        assert await receipts == [("acked", {"answer": 42}, None)] * 3
        assert await claim.receive(wait=0) == []
        receiving = asyncio.create_task(claim.receive())
        await until(lambda: waiting(server))
        await relay.inboxes.send("i", "another")
        assert bodies(await receiving) == ["another"]
    with pytest.raises(trilane.NotFound):
        await relay.inboxes.receipt(trilane.Sent("i", 99))


async def test_waiting_workers_are_woken_after_the_commit_and_do_not_poll(server, relay, clock):
    claims = [asyncio.create_task(relay.inboxes.claim(p)) for p in ["a/"] * 3 + ["b/", ""]]
    await until(lambda: waiting(server) == 5)
    commits = len(server.disk.groups)
    await clock.advance(100)
    assert len(server.disk.groups) == commits
    commit = Commit()
    for inbox in ("a/1", "a/2", "a/3", "a/4", "b/1"):
        commit.send(inbox, 0)
    await relay.commit(commit)
    done, _ = await asyncio.wait(claims, timeout=5)
    # The one that takes anything may have taken the only one of b/.
    assert len({task.result().inbox for task in done}) == len(done) >= 4
    for task in claims:
        task.cancel()


async def test_a_claim_whose_reply_is_lost_is_the_same_claim(server, other):
    await other.inboxes.send("a", 0, repeatable=False)
    await other.inboxes.send("b", 0)
    async with Proxy(server.port) as proxy, server.relay(proxy.url) as relay:
        proxy.losing_replies = True
        claiming = asyncio.create_task(relay.inboxes.claim(""))
        while not await listed(other.leases.list("$inbox/")):
            pass
        proxy.cut()
        proxy.losing_replies = False
        claim = await claiming
    assert (claim.inbox, claim.generation, len(claim.messages)) == ("a", 1, 1)


async def test_racing_workers_do_each_message_once_and_each_inbox_in_order(server, relay):
    async def work():
        async with server.relay() as worker:
            while claim := await worker.inboxes.claim("job/", limit=3, wait=0):
                commit = Commit()
                for message in claim.messages:
                    commit.append(f"done/{claim.inbox}", message.body).ack(message)
                await claim.commit(commit.send("outbox", claim.inbox), release=True)

    commit = Commit()
    for number in range(300):
        commit.send(f"job/{number % 10}", str(number))
    await relay.commit(commit)
    await asyncio.gather(*(work() for _ in range(8)))
    for inbox in range(10):
        assert await texts(relay, f"done/job/{inbox}") == list(map(str, range(inbox, 300, 10)))
    assert len(await kept(relay)) == 100


async def test_a_claim_that_nobody_saw_leaves_the_inbox_as_it_was(server, relay, clock):
    await relay.inboxes.send("i", "first")
    lapsing = await relay.inboxes.claim("", ttl=5)
    await lapsing.ack(lapsing.messages[0])
    receiving = asyncio.create_task(lapsing.receive())
    await until(lambda: waiting(server))
    await clock.advance(6)
    with pytest.raises(trilane.Fenced):
        await receiving
    await relay.inboxes.send("i", "unsafe", repeatable=False)
    claiming = asyncio.create_task(relay.inboxes.claim("", interrupted=True))
    await asyncio.sleep(0)
    claiming.cancel()
    async with await relay.inboxes.claim("", interrupted=True, wait=5) as claim:
        assert (claim.generation, bodies(claim.messages)) == (3, ["unsafe"])
    assert (await kept(relay), await kept(relay, "in-doubt")) == ([], ["unsafe"])
