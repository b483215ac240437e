"""Real Chromium, driven as a person would."""

import os
import re
import shutil
from contextlib import asynccontextmanager
from urllib.parse import quote

import pytest
from playwright.async_api import async_playwright, expect

#: Chromium reports these of any connection that is down, or request that is refused.
_EXPECTED = re.compile("WebSocket connection to|Failed to load resource|Failed to fetch")
_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"

expect.set_options(timeout=30_000)


class Browser:
    def __init__(self, chromium):
        self._chromium = chromium
        #: Uncaught errors, dialogs, breaches of the page's policy, and requests to other hosts.
        self.faults = []

    async def profile(self, **options):
        context = await self._chromium.new_context(ignore_https_errors=True, **options)
        context.on("weberror", lambda fault: self.faults.append(fault.error.stack))
        context.on("console", self._logged)
        context.on("request", self._requested)
        return context

    def _logged(self, message):
        if message.type == "error" and not _EXPECTED.search(message.text):
            self.faults.append(message.text)

    def _requested(self, request):
        if not re.match(r"https?://(127\.0\.0\.1|localhost):", request.url):
            self.faults.append(request.url)

    async def visit(self, url, **options):
        page = await (await self.profile(**options)).new_page()
        await page.goto(url)
        return page


@asynccontextmanager
async def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("not installed: chromium")
    # A test's own folder has too long a path for a socket.
    environment = os.environ | {"TMPDIR": "/tmp"}
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(
            executable_path=program, env=environment, args=[_LOOPBACK]
        ) as launched,
    ):
        yield (browser := Browser(launched))
        assert browser.faults == []


def address(url, token, place="", **query):
    fields = "&".join(f"{key}={quote(str(value), '')}" for key, value in query.items())
    return f"{url}/#/{quote(place)}?token={quote(token, '')}&{fields}"


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def output(page):
    """What is seen of a stream: in a terminal, the lines on the screen."""
    return page.locator(".pane:not(.unseen)").locator(".rows, .xterm-rows")


def status(page):
    return page.locator("main .tools .status")
