"""The Durable Streams project's own conformance suite, unmodified."""

import pytest

from tests.support.processes import ServerProcess

pytestmark = pytest.mark.both_stores


@pytest.mark.timeout(400)
def test_the_conformance_suite_passes(vitest, tmp_path):
    # The suite sends no token, and some of its tests give a long-poll only 5 s.
    with ServerProcess(tmp_path / "data", "--no-auth", "--long-poll-timeout", "0.5") as server:
        assert vitest("conformance.test.js", SERVER_URL=server.url) == 332
