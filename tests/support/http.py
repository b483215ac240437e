import asyncio
import urllib.error
import urllib.request
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: object

    @property
    def text(self):
        return self.body.decode()


def _get(url, headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(urllib.request.Request(url, headers=headers), timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Answer(response.status, response.read(), response.headers)


async def get(url, token=None, headers=()):
    bearer = {"Authorization": f"Bearer {token}"} if token else {}
    return await asyncio.to_thread(_get, url, bearer | dict(headers))


async def metrics(server):
    """Each sample by its name without the prefix, and after a colon the value of its label."""
    answer = await get(f"{server.url}/metrics", server.token)
    return {
        ":".join([sample.name.removeprefix("trilane_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
    }
