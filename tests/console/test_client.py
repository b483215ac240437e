"""The JavaScript client, as a page of another origin uses it."""

import asyncio
import functools
import http.server
import threading
from pathlib import Path

import pytest
from playwright.async_api import expect

import trilane
from tests.support.browser import button
from tests.support.clock import until
from tests.support.proxy import Proxy
from trilane import Commit
from trilane_protocol.content import form_of

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def site():
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=EXAMPLES)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as serving:
        threading.Thread(target=serving.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{serving.server_port}"
        serving.shutdown()


@pytest.fixture
async def proxy(server):
    async with Proxy(server.port) as running:
        yield running


@pytest.fixture
async def page(server, proxy, browser, site):
    """Has `connect`, and `relay`, which goes through the proxy."""
    page = await (await browser.profile()).new_page()
    await page.clock.install()
    await page.goto(site)
    await page.evaluate(
        """async ([module, url, token]) => {
            Object.assign(window, await import(module));
            window.relay = connect({ url, token });
        }""",
        [f"{server.url}/trilane.js", proxy.url, server.token],
    )
    return page


READ_ALL = """async (name) => {
    const seen = [];
    for await (const event of (window.feed ?? relay.subscribe(name))) {
        if (event.type === "chunks") {
            seen.push(...event.texts);
            event.chunks.splice(0);
        }
        else if (event.type !== "subscribed") seen.push(event.type);
    }
    return seen;
}"""


async def test_the_example_follows_and_stops_a_stream(server, relay, browser, site, mint):
    token = mint("read,steer")
    page = await browser.visit(f"{site}/viewer.html#relay={server.url}/&stream=a/x&token={token}")

    async def agent():
        async with relay.produce("a/x") as out:
            await out.write("<b>hello")
            await asyncio.Event().wait()

    running = asyncio.create_task(agent())
    await expect(page.locator("pre")).to_have_text("<b>hello")
    await button(page, "Stop").click()
    await expect(page.locator("output")).to_have_text("cancelled")
    with pytest.raises(trilane.Cancelled):
        await running


async def test_breaks_repeat_nothing_and_lose_nothing(server, relay, proxy, page):
    reading, expected = asyncio.create_task(page.evaluate(READ_ALL, "job")), []
    hub = server.services.hub
    async with relay.produce("job") as out:
        expected.append("started")
        for burst in range(8):
            if burst % 2 == 0:
                await until(lambda: hub.lags() == [0])
            proxy.cut()
            for number in range(500):
                expected.append(f"{burst}-{number}")
                await out.write(expected[-1])
    assert await reading == [*expected, "ended"]


async def test_credit_waits_for_the_loop_and_is_taken_back_when_chunks_grow(server, relay, page):
    counts = server.services.hub.scheduler.counts
    await relay.commit(Commit().append("job", ["x"] * 20_000))
    await page.evaluate("""async () => {
        window.loop = relay.subscribe("job")[Symbol.asyncIterator]();
        for (let count = 0; count < 20000; ) count += (await loop.next()).value.chunks?.length ?? 0;
        window.next = loop.next();
    }""")
    for _ in range(100):
        await relay.commit(Commit().append("job", ["y" * 500_000]))
        await page.evaluate("relay.request('describe', { stream: 'job' }).then(() => {})")
    assert counts.from_ring + counts.from_store < 20_010
    await relay.commit(Commit().append("job", [], end="completed"))
    rest = """async () => {
        let size = 0;
        for (let step = await next; !step.done; step = await loop.next())
            for (const text of step.value.texts ?? []) size += text.length;
        return size;
    }"""
    assert await page.evaluate(rest) == 100 * 500_000


async def test_a_dead_link_is_noticed_and_input_is_stored_once(relay, proxy, page):
    async with relay.produce("chat", input=True) as out:
        inputs = out.inputs()
        await page.evaluate("relay.send('chat', 'one')")
        assert (await anext(inputs)).text == "one"
        proxy.freeze()
        await page.clock.run_for(15_000)
        await page.evaluate("window.sent = relay.send('chat', 'two'), 0")
        await page.clock.run_for(16_000)
        assert (await anext(inputs)).text == "two"
        await page.evaluate("sent")
        proxy.losing_replies = True
        await page.evaluate("window.sent = relay.send('chat', 'three'), 0")
        assert (await anext(inputs)).text == "three"
        proxy.cut()
        proxy.losing_replies = False
        await page.evaluate("sent.then(() => relay.send('chat', 'four'))")
        assert (await anext(inputs)).text == "four"


async def test_a_token_that_ends_is_replaced_by_a_function_or_else_is_told(relay, page, mint):
    tokens = [mint("read"), mint("read")]
    await page.evaluate(
        """async (tokens) => {
            window.fixed = connect({ token: tokens[0] });
            window.feed = connect({ token: async () => tokens.shift() }).subscribe("a/x");
            await fixed.request("list", {});
        }""",
        tokens,
    )
    await relay.tokens.revoke(tokens[0])
    await relay.commit(Commit().append("a/x", "after", end="completed"))
    assert await page.evaluate(READ_ALL, "a/x") == ["after", "ended"]
    refused = "fixed.request('list', {}).catch((error) => [error.code, error.message])"
    assert await page.evaluate(refused) == ["unauthorized", "the token has been revoked"]


async def test_no_character_is_made_of_halves_around_an_erasure(relay, page):
    chunks = ["a\ud83d", "\ude00secret\ud83e", "\udd14b"]
    await relay.commit(Commit().append("job", chunks, end="completed"))
    await relay.erase("job", start=1, to=1, reason="a secret")
    assert await page.evaluate(READ_ALL, "job") == ["a", "erased", "\ufffdb", "ended"]


async def test_input_behind_one_that_fails_is_not_sent(relay, proxy, page):
    async with relay.produce("chat", input=True) as out:
        await page.evaluate("relay.request('describe', { stream: 'chat' }).then(() => {})")
        proxy.freeze()
        await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 1"))
        await page.evaluate("""() => {
            const sends = ["#", " rm -r x"].map((text) => relay.send("chat", text));
            window.codes = Promise.all(sends.map((sent) => sent.catch((error) => error.code)));
        }""")
        proxy.losing_requests = True
        await page.clock.run_for(31_000)
        assert await page.evaluate("codes") == ["unreachable"] * 2
        proxy.losing_requests = False
        proxy.cut()
        await page.clock.resume()
        await page.evaluate("relay.send('chat', 'anew')")
        assert (await anext(out.inputs())).text == "anew"


async def test_it_agrees_with_the_server_on_what_a_chunk_holds(page):
    kinds = "json ndjson x-ndjson jsonl jsonlines json-seq xml yaml toml javascript x-asciicast"
    kinds += " x-www-form-urlencoded ld+json atom+xml octet-stream pdf JSON;charset=utf-8"
    types = ["text/html", "image/png", *(f"application/{kind}" for kind in kinds.split())]
    found = await page.evaluate("(types) => types.map((type) => formOf(type))", types)
    assert found == [form_of(one).name.lower() for one in types]
