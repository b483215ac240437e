import pytest

from tests.support.stores import trim
from tests.support.wire import frame, numbered

pytestmark = pytest.mark.both_stores


@pytest.fixture
async def viewer(server):
    return await server.wire(extended=False)


@pytest.fixture
async def producer(server):
    return await server.wire()


def subscribed(head, gap=False, stream="s"):
    return {"op": "subscribed", "stream": stream, "gap": gap, "nextOffset": head}


async def test_register_is_answered_and_the_rest_of_presence_is_silent(viewer):
    await viewer.socket.send(frame({"instance": "kiln-7", "capability": {"weight": 2.5}}, family=1))
    serve = await viewer.receive()
    assert (serve, serve.family, serve.lane) == ({"instance": "kiln-7", "tokens": []}, 4, 0)
    for family in (2, 3):
        await viewer.socket.send(frame({"instance": "kiln-7"}, family))
    assert await viewer.rest() == []
    await viewer.socket.send(frame({"instance": ""}, family=2))
    assert (await viewer.receive())["code"] == "invalid"


async def test_a_worker_hears_nothing_and_a_viewer_only_chunks(server, viewer):
    assert await viewer.ask("subscribe", stream="s", credit=9) == subscribed(0)
    worker = await server.wire(extended=False)
    for incarnation, chunk in [(5, "a"), (5, ""), (6, "\ud83d")]:
        await worker.send("produce", stream="s", incarnation=incarnation, chunk=chunk)
    await worker.send("end", stream="s", incarnation=6, seq=1, status="completed")
    await server.services.committer.settled()
    for offset, chunk in enumerate(["a", "", "\ud83d"]):
        data = await viewer.receive()
        assert (data, data.lane) == ({"stream": "s", "offset": offset, "chunk": chunk}, 2)
    assert await viewer.rest() == await worker.rest() == []


async def test_each_fenced_chunk_is_refused(viewer):
    await viewer.send("produce", stream="s", incarnation=2, chunk="a")
    for _ in range(3):
        await viewer.send("produce", stream="s", incarnation=1, chunk="b")
    errors = [await viewer.receive() for _ in range(3)]
    assert {(error["code"], error["stream"]) for error in errors} == {("fenced", "s")}
    assert await viewer.ask("subscribe", stream="s") == subscribed(1)


async def test_credit_is_one_budget_that_every_grant_adds_to(viewer, producer):
    await viewer.send("credit", credit=2)
    await viewer.ask("subscribe", stream="a", credit=1)
    await viewer.ask("subscribe", stream="b", credit=2)
    await producer.produce("a", numbered(2))
    await producer.produce("b", numbered(9))
    assert [message["stream"] for message in await viewer.rest()] == list("aabbb")
    await viewer.send("credit", credit=4)
    assert [message["offset"] for message in await viewer.rest()] == [3, 4, 5, 6]


async def test_auto_credit(server, producer):
    await producer.produce("s", numbered(5000))
    viewer = await server.wire(extended=False, query="?credit=auto")
    await viewer.send("subscribe", stream="s", credit=1024)
    assert await viewer.chunks(5000) == numbered(5000)


async def test_subscribing_to_nothing_stores_nothing(server, viewer, producer):
    await viewer.ask("subscribe", stream="s")
    assert (await producer.ask("list"))["streams"] == []


async def test_from_past_the_head_starts_at_the_head(viewer, producer):
    await producer.produce("s", numbered(3))
    assert await viewer.ask("subscribe", stream="s", from_=3) == subscribed(3)
    assert await viewer.ask("subscribe", stream="s", from_=4, credit=9) == subscribed(3, gap=True)
    await producer.produce("s", ["next"], 3)
    assert await viewer.chunks(1, start=3) == ["next"]


async def test_from_before_the_first_kept_and_being_overtaken(server, viewer, producer):
    await producer.produce("s", numbered(10))
    await server.commit(trim("s", 4))
    assert await viewer.ask("subscribe", stream="s", credit=1) == subscribed(10, gap=True)
    assert await viewer.chunks(1, start=4) == ["4\n"]
    await server.commit(trim("s", 8))
    assert await viewer.receive() == subscribed(10, gap=True)
    await viewer.send("credit", credit=9)
    assert await viewer.chunks(2, start=8) == ["8\n", "9\n"]


@pytest.mark.parametrize("op", ["ping", "list"])
async def test_a_request_that_could_not_be_answered_is_refused(viewer, op):
    assert (await viewer.ask(op))["code"] == "unsupported"


async def test_credit_sent_after_a_subscribe_goes_to_the_new_subscription(server, viewer, producer):
    await producer.produce("s", numbered(100))
    await viewer.ask("subscribe", stream="s")
    server.disk.ready.clear()
    await producer.send("produce", stream="other", incarnation=1, chunk="x")
    await producer.rest()
    await viewer.send("subscribe", stream="s", from_=50)
    await viewer.send("credit", credit=5)
    assert await viewer.rest() == []
    server.disk.ready.set()
    assert await viewer.chunks(5, start=50) == numbered(5, 50)
