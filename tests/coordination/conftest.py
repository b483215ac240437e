import pytest


@pytest.fixture
async def relay(server):
    async with server.relay() as connected:
        yield connected


@pytest.fixture
async def other(server):
    async with server.relay() as connected:
        yield connected
