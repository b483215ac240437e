"""One stream, written through one interface and read through the other."""

import asyncio
import base64
import json
import random
import subprocess

import pytest

import trilane
from tests.support.clock import until
from tests.support.http import BINARY, CLOSE, JSON, TEXT, after, pages, streams_client
from tests.support.processes import fails, succeeds
from tests.support.reading import becomes, listed, texts
from tests.support.wire import numbered
from trilane import Commit
from trilane.server.durable import reading

pytestmark = pytest.mark.both_stores


def at(offset):
    return {"offset": f"{offset:016d}_{0:016d}"}


async def test_offsets_map_one_to_one(server, http, relay):
    await (await server.wire()).produce("s", ["a", "b", "c"])
    appended = await http.post("s", content="d", headers=TEXT)
    epoch = (await relay.describe("s")).epoch
    assert after(appended) == f"{4:016d}_{epoch:016d}"
    assert await texts(relay, "s") == ["a", "b", "c", "d"]
    assert [(await http.get("s", params=at(n))).text for n in range(5)] == [
        "abcd"[n:] for n in range(5)
    ]
    assert (await http.get("s", params=at(5))).status_code == 400


async def test_an_append_counts_in_no_producers_seq_even_after_a_crash(server, http):
    await http.put("s", content="1", headers=TEXT)
    await http.post("s", content="2", headers=TEXT)
    await (await server.wire()).produce("s", ["a"])
    await http.post("s", content="3", headers=TEXT)
    await server.crash()
    await (await server.wire()).produce("s", ["a", "b"])
    assert (await http.get("s")).text == "12a3b"


def test_curl_prints_a_finished_run_whole_and_says_how_it_ended(process, tmp_path):
    data = random.Random(1).randbytes(3_000_000)
    succeeds("pipe", "runs/1", input=data)
    command = ["curl", "-fsS", "--noproxy", "*", "-D", tmp_path / "head", "--oauth2-bearer"]
    url = f"{process.url}/v1/stream/runs/1"
    assert subprocess.check_output([*command, process.token, url]) == data
    head = (tmp_path / "head").read_text()
    assert "stream-closed: true" in head
    assert "trilane-status: completed" in head


@pytest.mark.parametrize("kind", [TEXT, BINARY])
async def test_any_bytes_come_back_through_every_interface(process, kind):
    data = random.Random(2).randbytes(700_000) + "🔥".encode() * 200_000
    async with streams_client(process.url, process.token) as http:
        await http.put("s", content=data[:-2], headers=kind)
        succeeds("pipe", "s", input=data[-2:])
        assert b"".join(page.content for page in await pages(http, "s")) == data
    assert succeeds("tail", "s").stdout == data
    assert succeeds("export", "s").stdout == data


async def test_json_messages_are_chunks_as_they_were_written(process):
    messages = ['{"n": 12345678901234567890123}', "1.10", '"\\ud83d"', "[\n[]]", '"é\\\\ud"']
    async with streams_client(process.url, process.token) as http, trilane.connect() as relay:
        await http.put("s", content=f"\ufeff [ {' , '.join(messages)} ]\r\n", headers=JSON)
        assert await texts(relay, "s") == messages
        async with relay.produce("s") as out:
            await out.write('"\ude00"')
            with pytest.raises(trilane.Refused, match="must be JSON"):
                await out.write('{"half": ')
        assert (await http.get("s")).text == f'[{",".join(messages)},"\\ude00"]'
    assert succeeds("tail", "s", "--last", "2").stdout.decode() == f'{messages[4]}\n"\\ude00"\n'
    lines = succeeds("export", "s").stdout
    assert "content type is application/json" in fails("run", "--stream", "s", "true")
    succeeds("pipe", "s", input=b"\xef\xbb\xbf" + lines.replace(b"\n", b"\r\n\n"))
    assert (lines.count(b"\n"), succeeds("export", "s").stdout) == (6, lines * 2)


@pytest.mark.parametrize(("kind", "good"), [(JSON, "{}"), (BINARY, "AAE=")])
async def test_a_chunk_that_is_not_of_its_streams_type_is_refused(server, http, relay, kind, good):
    await http.put("s", headers=kind)
    wire = await server.wire()
    refusal = await wire.ask("produce", stream="s", incarnation=1, seq=0, chunks=[good, "é {"])
    assert refusal["code"] == "invalid"
    with pytest.raises(trilane.Refused, match="must be"):
        await relay.commit(Commit().append("s", [good, "1 2"]))
    await wire.produce("s", [good])
    expected = b"[{}]" if kind is JSON else base64.b64decode(good)
    assert (await http.get("s")).content == expected


@pytest.mark.parametrize("chunks", [["\ud83d", "\ude00"], ["a\ud83d", "", "\udca9b"]])
async def test_a_pair_that_is_cut_between_two_responses_is_whole(server, http, chunks):
    wire, body, place = await server.wire(), b"", "-1"
    for seq, chunk in enumerate(chunks):
        await wire.produce("s", [chunk], seq)
        answer = await http.get("s", params={"offset": place})
        body, place = body + answer.content, after(answer)
    assert body.decode() == json.loads(json.dumps("".join(chunks)))


async def test_a_retry_reopens_what_its_producer_ended_but_not_what_http_closed(http, relay):
    async with relay.produce("s") as out:
        await out.write("first")
        await out.end("failed", 3)
    first = await http.get("s")
    assert [first.headers[f"trilane-{key}"] for key in ("status", "exit-code")] == ["failed", "3"]
    refused = await http.post("s", content="x", headers=TEXT)
    assert (refused.status_code, refused.headers["stream-closed"]) == (409, "true")

    async with relay.produce("s") as out:
        await out.write("second")
        await out.flush()
        again = await http.get("s", params={"offset": after(first)})
        assert (again.text, again.headers.get("stream-closed")) == ("second", None)
    assert (await http.post("s", headers=CLOSE)).status_code == 204
    assert (await relay.describe("s")).closed
    with pytest.raises(trilane.Refused, match="closed for good"):
        await relay.produce("s").open()


async def test_a_close_ends_subscriptions_and_stops_a_producer(server, http, relay):
    wire = await server.wire()
    await wire.produce("s", ["a"])
    await http.post("s", content="b", headers=TEXT | CLOSE)
    chunks = relay.subscribe("s")
    assert [chunk.text for chunk in await listed(chunks)] == ["a", "b"]
    assert chunks.ending.status == "completed"
    late = await wire.ask("produce", stream="s", incarnation=1, seq=1, chunks=["c"])
    assert late["code"] == "ended"


async def test_an_abandoned_stream_is_not_closed_until_somebody_closes_it(server, http):
    await server.restart(abandon_after=0.01)
    await http.put("only-http", headers=TEXT)
    await (wire := await server.wire()).produce("s", ["a"])
    wire.abort()
    await becomes(server, "s", "abandoned")
    head = (await http.head("s")).headers
    assert (head["trilane-status"], head.get("stream-closed")) == ("abandoned", None)
    assert (await http.post("s", headers=CLOSE)).headers["trilane-status"] == "failed"
    assert "trilane-status" not in (await http.head("only-http")).headers


async def test_an_offset_of_another_history_or_before_the_first_is_gone(http, relay):
    old = await http.put("s", content="old", headers=TEXT)
    tag = (await http.get("s")).headers["etag"]
    await http.delete("s")
    new = await http.put("s", content="new", headers=TEXT)
    assert (await http.get("s", headers={"If-None-Match": tag})).text == "new"
    for text in "12":
        await http.post("s", content=text, headers=TEXT)
    assert (await http.get("s", params={"offset": after(old)})).status_code == 410
    await relay.trim("s", 2)
    assert (await http.get("s", params={"offset": after(new)})).status_code == 410
    kept = await http.get("s", params={"offset": "-1"})
    assert (kept.text, kept.headers["trilane-first-offset"]) == ("2", "2")


@pytest.mark.parametrize("kind", [TEXT, JSON])
async def test_erased_chunks_are_named_and_change_the_tag(http, relay, kind):
    await http.put("s", headers=kind)
    for text in "1234":
        await http.post("s", content=text, headers=kind)
    known = {"If-None-Match": "W/" + (await http.get("s")).headers["etag"]}
    assert (await http.get("s", headers=known)).status_code == 304
    await relay.erase("s", start=0, to=0, reason="r")
    await relay.erase("s", start=2, to=2, reason="r")
    answer = await http.get("s", headers=known)
    assert answer.text == ("24" if kind is TEXT else "[2,4]")
    assert answer.headers["trilane-erased"] == "0-0, 2-2"


@pytest.mark.parametrize("upset", ["erase", "delete", "revoke"])
async def test_a_long_response_is_cut_off_rather_than_finished_wrongly(server, relay, upset):
    await (await server.wire()).fill("s", numbered(1000, size=30_000))
    key = await relay.tokens.signing_key()
    token = trilane.mint_token(key, subject="bob", prefixes=["s"], rights=["read"])
    async with streams_client(server.url, token) as http, http.stream("GET", "s") as answer:
        await {
            "erase": lambda: relay.erase("s", reason="r"),
            "delete": lambda: relay.delete("s"),
            "revoke": lambda: relay.tokens.revoke_subject("bob"),
        }[upset]()
        with pytest.raises(Exception, match=r"incomplete chunked read|^$"):
            await answer.aread()


async def test_pages_shrink_while_readers_hold_much(server, http, monkeypatch):
    chunks = numbered(3000, size=1000)
    await (await server.wire()).fill("s", chunks)
    large = await pages(http, "s")
    monkeypatch.setattr(reading, "MAX_UNSENT_BYTES", 0)
    small = await pages(http, "s")
    assert (len(large), len(small) > 30) == (3, True)
    assert {"".join(page.text for page in read) for read in (large, small)} == {"".join(chunks)}


async def test_a_long_poll_is_answered_from_the_ring_or_by_a_deletion_or_a_stop(server, http):
    async def polling():
        task = asyncio.create_task(http.get("s", params={"offset": "now", "live": "long-poll"}))
        await until(lambda: server.services.hub.followed("s"))
        return task

    await http.put("s", headers=TEXT)
    poll = await polling()
    await (await server.wire()).produce("s", ["a"])
    assert (await poll).text == "a"
    assert server.services.hub.scheduler.counts.from_ring == 1
    poll = await polling()
    await http.delete("s")
    assert (await poll).status_code == 404
    await http.put("s", headers=TEXT)
    (await polling()).cancel()
    await until(lambda: not server.services.hub.followed("s"))
    poll = await polling()
    await server.restart()
    assert (await poll).status_code == 204
