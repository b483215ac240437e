import pytest

from tests.support.browser import address, chromium


@pytest.fixture
async def browser():
    async with chromium() as running:
        yield running


@pytest.fixture
def visit(server, browser):
    """Opens a place in the console, in a profile of its own."""

    def visit(place="", token=None, options=None, **query):
        url = address(server.url, token or server.token, place, **query)
        return browser.visit(url, **options or {})

    return visit
