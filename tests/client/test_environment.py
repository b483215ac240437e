"""The variables for certificate authorities and proxies. The made-up host is never looked up."""

import asyncio
import os
import ssl

import pytest
import trustme

import trilane
from tests.support.proxy import Proxy, Tunnel
from trilane.client.address import Address
from trilane.client.download import backup_parts

CA_VARIABLES = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    for name in list(os.environ):
        if name in CA_VARIABLES or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def authority(tmp_path):
    return tmp_path / "ca.pem"


@pytest.fixture
async def front(server, authority):
    """TLS in front of the server."""
    issuer, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert("127.0.0.1", "relay.invalid").configure_cert(context)
    issuer.cert_pem.write_to_path(authority)
    async with Proxy(server.port, tls=context) as proxy:
        yield proxy


async def works(server, url):
    async with server.relay(url) as relay, relay.produce("s") as out:
        await out.write("the needle")
    parts = backup_parts(Address(url, server.token), lambda *_: None)
    assert b"the needle" in await asyncio.to_thread(b"".join, parts)


@pytest.mark.parametrize("variable", CA_VARIABLES)
async def test_an_authority_of_ones_own(server, front, authority, monkeypatch, variable):
    with pytest.raises(trilane.TrilaneError, match=r"certificate .* is refused.*SSL_CERT_FILE"):
        await works(server, front.url)
    monkeypatch.setenv(variable, f"{authority}.missing")
    with pytest.raises(trilane.TrilaneError, match=f"{variable}=.*No such file"):
        await works(server, front.url)
    monkeypatch.setenv(variable, str(authority))
    await works(server, front.url)


@pytest.mark.parametrize(
    ("variable", "form"),
    [("HTTPS_PROXY", "http://me:p%40ss@{}"), ("https_proxy", "me:p%40ss@{}"), ("ALL_PROXY", "{}")],
)
async def test_a_proxy(server, front, authority, monkeypatch, variable, form):
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    async with Tunnel(front.port, "me:p@ss" if "@" in form else None) as tunnel:
        monkeypatch.setenv(variable, form.format(f"127.0.0.1:{tunnel.port}"))
        await works(server, "https://relay.invalid")
        await works(server, server.url)  # Directly.
        assert tunnel.targets == ["relay.invalid:443"] * 2


async def test_a_proxy_that_refuses_is_named_without_its_password(server, monkeypatch):
    async with Tunnel(server.port, "me:right") as tunnel:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@127.0.0.1:{tunnel.port}")
        with pytest.raises(trilane.TrilaneError, match=r"the proxy .* HTTP 407") as refused:
            await works(server, "http://relay.invalid")
    assert "secret" not in str(refused.value)


@pytest.mark.parametrize(
    ("no_proxy", "proxied"), [("other.invalid", True), ("a, .corp.invalid", False), ("*", False)]
)
def test_no_proxy(monkeypatch, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert bool(Address("https://relay.corp.invalid", None).proxy) == proxied
    assert Address("http://relay.corp.invalid", None).proxy is None


def test_no_proxy_takes_networks(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "localhost, 192.0.2.0/25")
    assert [bool(Address(f"https://192.0.2.{n}", None).proxy) for n in (1, 200)] == [False, True]


@pytest.mark.parametrize(
    "value", ["127.0.0.1:abc", "[::1", "u:%ff@127.0.0.1", "u:a/secret@127.0.0.1"]
)
def test_a_proxy_that_is_no_url_is_named_by_its_variable(monkeypatch, value):
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(trilane.TrilaneError, match=r"^HTTPS_PROXY must look like"):
        _ = Address("https://relay.invalid", None).proxy
