"""Streams over HTTP, through the shipped configurations."""

import asyncio
import random

from tests.support.http import CLOSE, TEXT, follow, streams_client, until_up_to_date
from tests.support.processes import ServerProcess


def through(proxy, server, scenario):
    async def run():
        async with streams_client(proxy.url, server.token, proxy.tls) as http:
            await scenario(http)

    asyncio.run(run())


def test_events_pass_one_by_one_and_outlast_the_idle_timeout(tmp_path, start_proxy, prefix):
    async def scenario(http):
        await http.put("s", headers=TEXT)
        async with follow(http, "s") as events:
            await until_up_to_date(events)
            assert [(await anext(events)).name for _ in range(6)] == [":"] * 6
            for word in ("one", " two"):
                await http.post("s", content=word, headers=TEXT)
                assert (await until_up_to_date(events))[0] == [word]
            await http.post("s", headers=CLOSE)
            assert [event async for event in events][-1].json["streamClosed"]

    with ServerProcess(tmp_path / "data", "--keepalive", "0.4") as server:
        through(start_proxy(server.port, prefix=prefix, idle_seconds=2), server, scenario)


def test_names_bodies_locations_and_forks_pass(process, start_proxy, prefix):
    async def scenario(http):
        made = await http.put("a/b%20c%3F", content=(data := random.Random(1).randbytes(8 << 20)))
        assert made.url.join(made.headers["location"]) == made.url
        await http.put("fork", headers={"Stream-Forked-From": made.url.raw_path})
        assert (await http.get("fork")).content == data
        assert "send it in parts" in (await http.put("more", content=data + b"x")).text

    through(start_proxy(process.port, prefix=prefix), process, scenario)
