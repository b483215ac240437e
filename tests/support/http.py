import asyncio
import contextlib
import json
import re
import urllib.error
import urllib.request
from typing import NamedTuple

import httpx
from prometheus_client.parser import text_string_to_metric_families

TEXT = {"Content-Type": "text/plain"}
JSON = {"Content-Type": "application/json"}
BINARY = {"Content-Type": "application/octet-stream"}
CLOSE = {"Stream-Closed": "true"}


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: object

    @property
    def text(self):
        return self.body.decode()


def _get(url, headers, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(urllib.request.Request(url, body, headers), timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Answer(response.status, response.read(), response.headers)


async def get(url, token=None, headers=(), body=None):
    """Or with a body, POST."""
    bearer = {"Authorization": f"Bearer {token}"} if token else {}
    return await asyncio.to_thread(_get, url, bearer | dict(headers), body)


async def metrics(server):
    """Each sample by its name without the prefix, and after a colon the value of its label."""
    answer = await get(f"{server.url}/metrics", server.token)
    return {
        ":".join([sample.name.removeprefix("trilane_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
    }


def streams_client(url, token, verify=False):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    options = {"timeout": None, "trust_env": False, "verify": verify}
    return httpx.AsyncClient(base_url=f"{url}/v1/stream/", headers=headers, **options)


class Event(NamedTuple):
    name: str
    data: str
    id: str | None

    @property
    def json(self):
        return json.loads(self.data)


async def _events(response):
    """As the HTML standard has a browser read them. A comment comes as the event ':'."""
    rest, name, lines, last = "", "", [], None
    async for text in response.aiter_text():
        *whole, rest = re.split("\r\n|\r|\n", rest + text)
        for line in whole:
            field, _, value = line.partition(":")
            value = value.removeprefix(" ")
            if not line:
                if lines:
                    yield Event(name, "\n".join(lines), last)
                name, lines = "", []
            elif not field:
                yield Event(":", value, last)
            elif field == "data":
                lines.append(value)
            elif field == "event":
                name = value
            elif field == "id":
                last = value


@contextlib.asynccontextmanager
async def follow(http, name, offset="-1", headers=None, **query):
    query = {"offset": offset, "live": "sse", **query}
    async with http.stream("GET", name, params=query, headers=headers) as response:
        assert response.status_code == 200, await response.aread()
        async with contextlib.aclosing(_events(response)) as events:
            yield events


async def until_up_to_date(events):
    """The data, and the control event that says so."""
    data = []
    async for event in events:
        if event.name == "data":
            data.append(event.data)
        elif event.name == "control" and event.json.get("upToDate"):
            return data, event
    raise AssertionError("the events ended")


async def pages(http, name, offset="-1"):
    found = [await http.get(name, params={"offset": offset})]
    while "stream-up-to-date" not in found[-1].raise_for_status().headers:
        found.append(await http.get(name, params={"offset": after(found[-1])}))
    return found


def after(response):
    return response.headers["stream-next-offset"]
