import contextlib

import pytest

from tests.deploy.programs import need
from tests.deploy.proxies import Caddy, Nginx
from tests.deploy.upstream import Upstream


@pytest.fixture(params=[Nginx, Caddy], ids=lambda kind: kind.program)
def start_proxy(request, tmp_path, monkeypatch):
    """Starts a proxy in front of a port. Commands and clients then go through it, and trust it."""
    need(request.param.program)
    with contextlib.ExitStack() as stack:

        def start(port, **options):
            proxy = stack.enter_context(request.param(tmp_path / "proxy", port, **options))
            monkeypatch.setenv("TRILANE_URL", proxy.url)
            monkeypatch.setenv("SSL_CERT_FILE", str(proxy.authority))
            return proxy

        yield start


@pytest.fixture(params=["", "/tools/trilane"], ids=["root", "prefix"])
def prefix(request):
    return request.param


@pytest.fixture
def upstream():
    with Upstream() as listening:
        yield listening
