"""Field case 18: a token, right or wrong, is in no log, and its request still is."""

import asyncio
import contextlib
import http.client
import socket
import ssl
from collections import Counter

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.deploy.proxies import LOOPBACK, Caddy
from tests.deploy.upstream import https
from tests.support.clock import wait_until
from tests.support.wire import Wire

#: Both tokens hold this, which no escaping changes.
SECRET = "s3cr3t"
RIGHT, WRONG = f"right-{SECRET}", f"wrong-{SECRET}"
QUERIES = ["?token={}", "?%74oke%6E={}", "?credit=auto&token={}&x=%zz;y"]
HUGE = 10 << 20

#: A request line, and what follows its Host header.
ODD_REQUESTS = [
    (f"GET /healthz?token={RIGHT} HTTP/1.1", f"Referer: https://localhost/?token={RIGHT}"),
    (f"GET /healthz/?token={RIGHT} HTTP/1.1", "X-Purpose: to be redirected by the relay"),
    (f"GET https://localhost/healthz?token={RIGHT} HTTP/1.1", "X-Purpose: an absolute URL"),
    (f"GET /agentic&token={RIGHT} HTTP/1.1", "X-Purpose: no question mark"),
    (f"GET /agentic%3Ftoken%3D{RIGHT} HTTP/1.1", "X-Purpose: an escaped query"),
    (f"GET /agentic?token={RIGHT} HTTP/1.1", "Upgrade: websocket\r\nConnection: upgrade"),
    (f"GET /%zz?token={RIGHT} HTTP/1.1", "X-Purpose: a bad escape"),
    (f"GET /../..?token={RIGHT} HTTP/1.1", "X-Purpose: above the root"),
    (f"GET /a b?token={RIGHT} HTTP/1.1", "X-Purpose: a space"),
    (f"GET /agentic?token={RIGHT} HTTP/9.9", "X-Purpose: an unknown version"),
    (f"/agentic?token={RIGHT}", "X-Purpose: no method"),
    (f"GET /healthz?token={RIGHT}&{'x' * 100_000} HTTP/1.1", "X-Purpose: a long line"),
    (f"GET /healthz?token={RIGHT} HTTP/1.1", f"Authorization: Bearer {RIGHT}{'x' * HUGE}"),
    (f"GET /healthz?token={RIGHT} HTTP/1.1", f"Authorization Bearer {RIGHT}"),
    (f"GET /healthz?token={RIGHT} HTTP/1.1", f"Authorization: Bearer {RIGHT}\r\n" * 2 + "A: b"),
    (f"POST /healthz?token={RIGHT} HTTP/1.1", f"Content-Length: {HUGE}\r\n\r\n{'x' * HUGE}"),
    (f"POST /healthz?token={RIGHT} HTTP/1.1", "Transfer-Encoding: unknown"),
]


@pytest.fixture(autouse=True)
def _token(_own_environment, monkeypatch):
    monkeypatch.setenv("TRILANE_TOKEN", RIGHT)


async def outcomes(proxy, token):
    """What comes of offering a token in each way: an ack, a close code or an HTTP status."""
    found = set()
    for header, query in [(token, ""), *((None, query.format(token)) for query in QUERIES)]:
        try:
            wire = await Wire.connect(proxy.url, header, query=query)
            async with wire.socket:
                found.add((await wire.produce("job", ["x"]))["op"])
        except ConnectionClosed as closed:
            found.add(closed.rcvd.code)
        except InvalidStatus as refusal:
            found.add(refusal.response.status_code)
    return found


def answer(connection, line, header):
    """The first line of the answer. A proxy may hang up on a bad request before it has it all."""
    hanging_up = contextlib.suppress(ConnectionError, ssl.SSLError)
    with connection, connection.makefile("rb") as stream, hanging_up:
        connection.sendall(f"{line}\r\nHost: localhost\r\n{header}\r\n\r\n".encode())
        return stream.readline()
    return b""


def plain(port):
    return socket.create_connection((LOOPBACK, port), 30)


def test_a_token_is_in_no_log_with_the_server_up_or_down(process, start_proxy, prefix):
    proxy = start_proxy(process.port, prefix=prefix)
    path, attempts = f"{prefix}/agentic", 2 * (1 + len(QUERIES))
    assert asyncio.run(outcomes(proxy, RIGHT)) == {"ack"}
    assert asyncio.run(outcomes(proxy, WRONG)) == {4401}
    assert process.stop() == 0
    for token in (RIGHT, WRONG):
        assert asyncio.run(outcomes(proxy, token)) == {502}
    wait_until(lambda: len(proxy.requests()) >= 2 * attempts)
    proxy.stop()
    assert SECRET not in proxy.logs + process.log
    assert Counter(proxy.requests()) == {(LOOPBACK, path, code): attempts for code in (101, 502)}
    assert proxy.upstream_failures() == [path] * attempts


@pytest.mark.parametrize("server_is", ["up", "down"])
def test_odd_requests_put_no_token_in_a_log(process, start_proxy, server_is):
    proxy = start_proxy(process.port)
    if server_is == "down":
        process.stop()
    for line, header in ODD_REQUESTS:
        answer(proxy.connect(), line, header)
    assert b" 400 " in answer(plain(proxy.port), *ODD_REQUESTS[0])
    if isinstance(proxy, Caddy):
        assert b" 308 " in answer(plain(proxy.plain_port), *ODD_REQUESTS[0])
    proxy.stop()
    process.stop()
    assert SECRET not in proxy.logs + process.log
    status = 200 if server_is == "up" else 502
    assert (LOOPBACK, "/healthz", status) in proxy.requests()


@pytest.mark.parametrize(
    "response",
    [
        b"",
        b"not HTTP\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n" + bytes(10_000),
        f"HTTP/1.1 307 Moved\r\nLocation: /b?token={RIGHT}\r\nContent-Length: 0\r\n\r\n".encode(),
    ],
    ids=["none", "garbled", "cut short", "redirect"],
)
def test_odd_responses_put_no_token_in_a_log(start_proxy, upstream, response):
    proxy = start_proxy(upstream.port)
    with https(proxy) as client:
        client.request(
            "GET", f"/v1/backup?token={RIGHT}", None, {"Authorization": f"Bearer {RIGHT}"}
        )
        with upstream.accept() as exchange:
            exchange.send(response)
        with contextlib.suppress(http.client.HTTPException), client.getresponse() as answered:
            answered.read()
    proxy.stop()
    assert SECRET not in proxy.logs
    assert "/v1/backup" in proxy.logs
