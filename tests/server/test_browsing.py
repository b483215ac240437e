"""The requests and the files that the console is built on."""

import httpx
import pytest

import trilane
from tests.support.reading import texts
from trilane import Commit
from trilane_store.sqlite import store

pytestmark = pytest.mark.both_stores


async def search(wire, **fields):
    names, page = [], {"more": True}
    while page["more"]:
        page = await wire.ask("search", after=page.get("after"), **fields)
        names += [entry["stream"] for entry in page["streams"]]
    return names


@pytest.mark.parametrize("span", [2, 1000])
async def test_search_gives_the_newest_first_of_what_the_token_covers(
    server, relay, mint, monkeypatch, span
):
    monkeypatch.setattr(store, "SEARCH_SPAN", span)
    names = ["b/Build", "a/100%", "a/build", "c/été", "a_b", "a/gone", "b/x"]
    for name in names:
        await relay.commit(Commit().append(name, "x", end="failed" if "uild" in name else None))
    await relay.delete(names.pop(5))
    wire, scoped = await server.wire(), await server.wire(token=mint("read", ["a/", "c"]))
    assert await search(wire, limit=2) == await search(wire) == names[::-1]
    assert await search(wire, text="BUILD") == ["a/build", "b/Build"]
    assert await search(wire, status="failed", limit=1) == ["a/build", "b/Build"]
    for text, found in [("%", ["a/100%"]), ("_", ["a_b"]), ("é", ["c/été"]), ("commits", [])]:
        assert await search(wire, text=text) == found
    assert await search(scoped, limit=1) == ["c/été", "a/build", "a/100%"]


async def test_an_offset_is_found_by_bytes_in_a_stream_and_in_its_fork(server, relay, http):
    for _ in range(20):
        await relay.commit(Commit().append("s", ["x" * 997] * 50))
    await http.put("fork", headers={"Stream-Forked-From": "/v1/stream/s"})
    await relay.commit(Commit().append("s", ["x" * 997] * 5).append("fork", ["x" * 997] * 5))
    wire = await server.wire()
    for stream in ("s", "fork"):
        await relay.trim(stream, 100)
        for before in (None, 1003, 1000, 625, 300, 150, 0, 5000):
            stop = min(1005 if before is None else before, 1005)
            found = await wire.ask("find-offset", stream=stream, bytes=100_000, before=before)
            assert max(stop - 230, 100) <= found["offset"] <= max(stop - 100, 100), before


async def test_the_slowest_viewers_come_first(server, relay, mint):
    await relay.commit(Commit().append("a/x", ["x"] * 9).append("b/x", ["x"] * 99))
    for stream, start in [("a/x", 5), ("a/x", 1), ("b/x", 0), ("a/x", 9)]:
        await (await server.wire()).ask("subscribe", stream=stream, **{"from": start})
    page = await (await server.wire(token=mint("admin"))).ask("list-viewers", slowest=True, limit=2)
    assert [viewer["lag"] for viewer in page["viewers"]] == [8, 4]


@pytest.mark.parametrize("ending", ["itself", "its maker", "the subject", "the key", "expiry"])
async def test_a_shared_token_ends_with_the_token_that_made_it(server, relay, mint, clock, ending):
    await relay.commit(Commit().append("a/x", "x"))
    maker = mint("read", ttl=30)
    await relay.tokens.rotate(grace=20 if ending == "the key" else 600)
    async with server.relay(token=maker) as alice:
        token = await alice.tokens.share("a/x", ttl=3600)
    async with server.relay(token=token) as guest:
        assert await texts(guest, "a/x") == ["x"]
    if ending in ("itself", "its maker"):
        await relay.tokens.revoke(token if ending == "itself" else maker)
    elif ending == "the subject":
        await relay.tokens.revoke_subject("alice")
    else:
        await clock.advance(21 if ending == "the key" else 31)
    with pytest.raises(trilane.Unauthorized):
        async with server.relay(token=token) as guest:
            await texts(guest, "a/x")


async def test_the_files_are_compressed_if_wanted_and_not_sent_twice(server):
    async with httpx.AsyncClient(base_url=server.url, trust_env=False) as client:
        zipped = await client.get("/trilane.js")
        plain = await client.get("/trilane.js", headers={"Accept-Encoding": "identity"})
        assert (zipped.headers["content-encoding"], zipped.text) == ("gzip", plain.text)
        assert "content-encoding" not in plain.headers
        again = await client.get("/trilane.js", headers={"If-None-Match": zipped.headers["etag"]})
        assert (again.status_code, again.content) == (304, b"")
        assert "@xterm/xterm\n\nCopyright" in (await client.get("/licences.txt")).text
