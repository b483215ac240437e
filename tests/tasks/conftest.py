import pytest


@pytest.fixture
def tasks(relay):
    return relay.tasks
