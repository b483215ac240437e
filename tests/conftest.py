import asyncio
import os

import pytest
from hypothesis import HealthCheck, settings

import trilane
from bench.postgres import Postgres
from tests.support.clock import Clock
from tests.support.http import streams_client
from tests.support.processes import ServerProcess
from tests.support.server import LocalServer

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=30, help="how often to kill a server under load")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _own_environment(tmp_path, monkeypatch):
    """Keep tests away from the developer's own server, data and token."""
    for name in [name for name in os.environ if name.startswith("TRILANE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg-data"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture
async def clock(monkeypatch):
    return Clock(asyncio.get_running_loop(), monkeypatch)


@pytest.fixture(scope="session")
def postgres():
    """No test cuts its machine's power, and creating tables is much quicker without fsync."""
    if not Postgres.programs():
        pytest.skip("not installed: postgresql")
    with Postgres("-c fsync=off") as running:
        running.own = running.database()
        yield running


@pytest.fixture
def database(postgres):
    """The URL of an empty one."""
    others = "pg_stat_activity WHERE usename = user AND pid <> pg_backend_pid()"
    script = (
        f"SELECT pg_terminate_backend(pid) FROM {others}; DROP SCHEMA IF EXISTS trilane CASCADE"
    )
    postgres.sql(script, postgres.own)
    return postgres.own


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    if "store_url" in metafunc.fixturenames and marked("both_stores") and not marked("sqlite_only"):
        metafunc.parametrize("store_url", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def store_url(request):
    """For the servers below. A test that is marked `both_stores` runs again on PostgreSQL."""
    on_postgres = getattr(request, "param", None) == "postgres"
    return request.getfixturevalue("database") if on_postgres else None


@pytest.fixture
async def server(tmp_path, store_url):
    """A server in the test's own loop."""
    async with LocalServer(tmp_path / "data", store=store_url) as running:
        yield running


@pytest.fixture
def process(tmp_path, monkeypatch, store_url):
    """A real `trilane serve`, which commands and clients find by the environment."""
    if store_url:
        monkeypatch.setenv("TRILANE_TOKEN", "a-token")
    with ServerProcess(tmp_path / "data", *["--store", store_url] * bool(store_url)) as running:
        monkeypatch.setenv("TRILANE_URL", running.url)
        yield running


@pytest.fixture
async def relay(server):
    async with server.relay() as connected:
        yield connected


@pytest.fixture
async def other(server):
    async with server.relay() as connected:
        yield connected


@pytest.fixture
async def http(server):
    """Takes a stream's name for a URL."""
    async with streams_client(server.url, server.token) as client:
        yield client


@pytest.fixture
async def mint(relay):
    key = await relay.tokens.signing_key()

    def mint(rights, prefixes="a/", subject="alice", **options):
        rights = rights.split(",")
        return trilane.mint_token(key, subject=subject, prefixes=prefixes, rights=rights, **options)

    return mint
