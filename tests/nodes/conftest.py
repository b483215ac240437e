from contextlib import AsyncExitStack

import pytest

from tests.support.server import LocalServer


@pytest.fixture
async def node(tmp_path, database):
    """Starts a node in the test's own loop."""
    async with AsyncExitStack() as stack:
        yield lambda **settings: stack.enter_async_context(
            LocalServer(tmp_path / "unused", **{"store": database, **settings})
        )


@pytest.fixture
async def a(node):
    return await node()


@pytest.fixture
async def b(node):
    return await node()
