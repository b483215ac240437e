"""The whole product as a user gets it: installed elsewhere, with its server killed as it works."""

import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.browser import address, chromium
from tests.support.clock import wait_until
from tests.support.processes import ServerProcess, spawn

ROOT = Path(__file__).parent.parent
pytestmark = [
    pytest.mark.skipif(not shutil.which("git"), reason="git is not installed"),
    pytest.mark.timeout(600),
]


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree, with enough history to make a long log."""
    folder = tmp_path_factory.mktemp("repository") / "trilane"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns("node_modules", ".*", "__pycache__", "dist")
    )
    for name in (".gitignore", "console/.npmrc"):
        shutil.copy(ROOT / name, folder / name)
    git = ("git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    call(*git, "init", "-q")
    for step in [("add", "."), ("rm", "-rq", "--cached", ".")] * 4 + [("add", ".")]:
        call(*git, *step)
        call(*git, "-c", "commit.gpgsign=false", "commit", "-qm", "Étape 🔥")
    return folder


@pytest.fixture(scope="module", params=["wheel", "git URL"])
def installed(request, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        call(sys.executable, "-m", "build", "--outdir", folder, repository)
        (source,) = folder.glob("*.whl")
    call(sys.executable, "-m", "venv", folder / "venv")
    call(folder / "venv/bin/pip", "install", "-q", "-c", ROOT / "constraints.txt", source)
    return (folder / "venv/bin/trilane",)


@pytest.mark.parametrize("kind", ["git log", "not UTF-8"])
def test_five_kills_change_no_byte(installed, repository, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    data = call("git", "-C", repository, "log", "-p", "--color")
    if kind == "not UTF-8":
        data = random.Random(7).randbytes(len(data))
    output, part = tmp_path / "output", len(data) // 6 + 1
    with ServerProcess(tmp_path / "data", command=installed) as server, output.open("wb") as file:
        monkeypatch.setenv("TRILANE_URL", server.url)
        with (
            spawn("tail", "job", command=installed, stdout=file) as tail,
            spawn("pipe", "job", command=installed, bufsize=-1) as pipe,
            ThreadPoolExecutor(1) as feeder,
        ):
            for number in range(6):
                start = number * part
                fed = feeder.submit(pipe.stdin.write, data[start : start + part])
                if number < 5:
                    # Kill it as soon as this part begins to arrive, with the rest on its way.
                    wait_until(lambda start=start: output.stat().st_size > start)
                    server.crash()
            fed.result()
            pipe.stdin.close()
            assert (pipe.wait(), pipe.stderr.read()) == (0, b"")
            assert (tail.wait(), tail.stderr.read()) == (0, b"")
        assert output.read_bytes() == data
        server.crash()
        assert call(*installed, "tail", "job") == data


async def test_it_carries_the_console(installed, tmp_path):
    with ServerProcess(tmp_path / "data", command=installed) as server:
        async with chromium() as browser:
            page = await browser.visit(address(server.url, server.token))
            await expect(page.get_by_text("No streams yet")).to_be_visible()
