"""The console in headless Chromium, timed by the page's own clock with an empty cache."""

import asyncio
import contextlib
import os
import shutil
import subprocess
from collections.abc import AsyncIterator

from playwright.async_api import Page, async_playwright

from . import capacity, texts
from .commands import timed
from .meter import Figures
from .systems.trilane import COMMAND, Trilane

#: Resolves after the paint that first shows a text.
_PAINTED = """async ([selector, text]) => {
    const frame = () => new Promise(requestAnimationFrame);
    const has = () => [...document.querySelectorAll(selector)].some(
        (node) => node.textContent.includes(text));
    while (!has()) await frame();
    await frame();
    return performance.now();
}"""
_WATCH_FRAMES = """() => {
    let last = performance.now();
    window.gaps = [];
    const frame = (now) => (gaps.push(now - last), (last = now), requestAnimationFrame(frame));
    requestAnimationFrame(frame);
}"""
_OUTPUT = ".pane:not(.unseen)"


class Browsed(Trilane):
    """The same server, where there is a browser to look at it."""

    @classmethod
    def path(cls) -> str | None:
        return shutil.which("chromium")


@contextlib.asynccontextmanager
async def _opened(system: Trilane, place: str) -> AsyncIterator[Page]:
    """Chromium keeps a socket in its temporary folder, whose path must therefore be short."""
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(
            executable_path=Browsed.path(), env=os.environ | {"TMPDIR": "/tmp"}
        ) as browser,
    ):
        page = await browser.new_page(viewport={"width": 1440, "height": 900})
        await page.goto(f"{system.url}/#/{place}&token={system.token}", wait_until="commit")
        yield page


async def _after(page: Page, action: str, selector: str, text: str) -> float:
    began = await page.evaluate(f"() => {{ const now = performance.now(); {action}; return now; }}")
    return await page.evaluate(_PAINTED, [selector, text]) - began


async def first_paint(system: Trilane, scale: float) -> Figures:
    """From navigation until the last line of a 1 GB log is on the screen."""
    source = system.folder / "source"
    log = "".join(texts.chunks(1000, 4000, "log")).encode()
    with source.open("wb") as file:
        file.writelines([log] * max(int(1e9 * scale) // len(log), 1))
        file.write(b"\r\nthe last line\r\n")
    await timed(system, "pipe", "log", source=source)
    await system.restart()
    figures = {}
    for view in ("terminal", "text"):
        async with _opened(system, f"streams/log?view={view}") as page:
            figures[view] = await page.evaluate(_PAINTED, [_OUTPUT, "the last line"])
    return figures


async def listing(system: Trilane, scale: float) -> Figures:
    streams = int(100_000 * scale)
    await capacity.fill(system, range(streams), texts.variants(1, 100, "source", streams))
    newest, second_page, oldest = map(capacity.name, (streams - 1, streams - 51, 0))
    async with _opened(system, "streams?") as page:
        turn = "document.querySelector('.pager :last-child').click()"
        search = f"location.hash = '#/streams?q={oldest}'"
        return {
            "open": await page.evaluate(_PAINTED, ["tbody", newest]),
            "turn": await _after(page, turn, "tbody", second_page),
            "search": await _after(page, search, "tbody", oldest),
        }


async def flood(system: Trilane, scale: float, view: str) -> Figures:
    """`yes` runs under `trilane run` while the page follows it, until Stop is pressed."""
    command = [*COMMAND, "run", "--stream", "yes", "yes"]
    async with _opened(system, f"streams/yes?view={view}") as page:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=system.environment(), **quiet) as running:
            try:
                await page.evaluate(_PAINTED, [_OUTPUT, "y"])
                await page.evaluate(_WATCH_FRAMES)
                await asyncio.sleep(max(10 * scale, 0.2))
                stop = "document.querySelector('.danger').click()"
                stopped = await _after(page, stop, ".tools .status", "cancelled")
                return {"stop": stopped, "frame": max(await page.evaluate("gaps"))}
            finally:
                running.terminate()
