"""The published Python client, blocking and async, against a server that wants a token.

It cannot close a stream or see that one is closed, and it reads only text and JSON over SSE. With
``live=False`` its ``read_*`` methods stop after one page, so longer reads here use its default.
"""

import asyncio
import random
from itertools import islice

import httpx
import pytest
from durable_streams import (
    AsyncDurableStream,
    DurableStream,
    DurableStreamError,
    SeqConflictError,
    StreamExistsError,
    StreamNotFoundError,
)

TEXT, JSON, BINARY = "text/plain", "application/json", "application/octet-stream"
MESSAGES = [{"text": " a\r\nb 🔥"}, [1, [2]], "three", None, 1.5, []]
PIECES = [" a", "  b\n c\n", "\n", " ", "data: 🔥"]
live_modes = pytest.mark.parametrize("live", ["long-poll", "sse"])


@pytest.fixture
def url(process):
    return f"{process.url}/v1/stream/s"


@pytest.fixture
def headers(process):
    return {"Authorization": f"Bearer {process.token}"}


def several_pages():
    draw = random.Random(1)
    return [draw.randbytes(100_000) for _ in range(35)]


def test_a_wrong_token_is_refused(url):
    with pytest.raises(DurableStreamError) as refusal:
        DurableStream.create(url, headers={"Authorization": "Bearer wrong"})
    assert refusal.value.status == 401


def test_create_append_head_resume_and_delete(url, headers):
    with DurableStream.create(url, headers=headers, content_type=TEXT, body="one ") as handle:
        middle = handle.append("twö ", seq="1").next_offset
        end = handle.append("🔥", seq="2").next_offset
        with pytest.raises(SeqConflictError):
            handle.append("again", seq="2")
        with pytest.raises(StreamExistsError):
            handle.create_stream(content_type=JSON)
        head = handle.head()
        assert (head.content_type, head.offset) == (TEXT, end)
        assert handle.stream(live=False).read_text() == "one twö 🔥"
        assert handle.stream(offset=middle, live=False).read_text() == "🔥"
        handle.delete()
        with pytest.raises(StreamNotFoundError):
            handle.head()


def test_binary_catch_up_goes_over_several_pages(url, headers):
    with DurableStream.create(url, headers=headers) as handle:
        assert handle.content_type == BINARY
        for piece in (pieces := several_pages()):
            handle.append(piece)
        with handle.stream(offset="-1") as response:
            assert not response.up_to_date
            assert response.read_bytes() == b"".join(pieces)
        assert b"".join(handle.stream(live=False)) == b"".join(pieces)


def test_text_catch_up_cuts_no_character_between_pages(url, headers):
    pieces = [f"{n}{'🔥' * 25_000}" for n in range(35)]
    with DurableStream.create(url, headers=headers, content_type=TEXT) as handle:
        for piece in pieces:
            handle.append(piece)
        with handle.stream(offset="-1", live=False) as response:
            assert not response.up_to_date
            text = "".join(response.iter_text())  # It decodes each page by itself.
    assert text.encode() == "".join(pieces).encode()


@live_modes
def test_text_is_followed_with_its_leading_spaces(url, headers, live):
    with (
        DurableStream.create(url, headers=headers, content_type=TEXT, body="stored") as handle,
        handle.stream(offset="-1", live=live) as response,
    ):
        texts = response.iter_text()
        assert next(texts) == "stored"
        for piece in PIECES:
            handle.append(piece)
            assert next(texts) == piece


@live_modes
def test_json_is_followed(url, headers, live):
    with DurableStream.create(url, headers=headers, content_type=JSON) as handle:
        handle.append("stored")
        with handle.stream(offset="-1", live=live) as response:
            for message in MESSAGES:
                handle.append(message)
            assert list(islice(response.iter_json(), 1 + len(MESSAGES))) == ["stored", *MESSAGES]


def test_a_finished_run_reads_as_closed_text(process, headers, finished_run):
    url = f"{process.url}/v1/stream/run"
    with DurableStream.connect(url, headers=headers) as handle, handle.stream() as response:
        assert handle.content_type.startswith(TEXT)
        assert response.read_bytes() == finished_run.read_bytes()
        assert response.headers["stream-closed"] == "true"


async def test_async_create_batched_appends_head_and_delete(url, headers):
    async with await AsyncDurableStream.create(url, headers=headers, content_type=JSON) as handle:
        results = await asyncio.gather(*map(handle.append, MESSAGES))
        head = await handle.head()
        assert (head.content_type, head.offset) == (JSON, results[-1].next_offset)
        async with handle.stream(live=False) as response:
            assert await response.read_json() == MESSAGES
        await handle.delete()
        with pytest.raises(StreamNotFoundError):
            await handle.head()


async def test_async_catch_up_goes_over_several_pages(url, headers):
    async with await AsyncDurableStream.create(url, headers=headers, content_type=BINARY) as handle:
        for piece in (pieces := several_pages()):
            await handle.append(piece)
        async with handle.stream(offset="-1") as response:
            assert not response.up_to_date
            assert await response.read_bytes() == b"".join(pieces)


@live_modes
async def test_async_text_is_followed_until_the_stream_is_closed(url, headers, live):
    options = {"headers": headers, "content_type": TEXT, "body": "stored"}
    async with (
        await AsyncDurableStream.create(url, **options) as handle,
        handle.stream(offset="-1", live=live) as response,
        httpx.AsyncClient(headers=headers) as plain,
    ):
        texts = response.iter_text()
        assert await anext(texts) == "stored"
        for piece in PIECES:
            text, _ = await asyncio.gather(anext(texts), handle.append(piece))
            assert text == piece
        closing = {"Stream-Closed": "true", "Content-Type": TEXT}
        await plain.post(url, headers=closing, content="last")
        assert await anext(texts) == "last"
        if live == "sse":  # By long-poll, it would go on asking.
            assert [text async for text in texts] == []
        await texts.aclose()


async def test_async_read_of_a_finished_run(process, headers, finished_run):
    url = f"{process.url}/v1/stream/run"
    async with (
        await AsyncDurableStream.connect(url, headers=headers) as handle,
        handle.stream() as response,
    ):
        assert await response.read_text() == finished_run.read_bytes().decode()
        assert response.headers["stream-closed"] == "true"
