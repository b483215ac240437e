"""The Durable Streams project's own conformance suite, unmodified."""

import pytest

from tests.support.processes import ServerProcess

pytestmark = pytest.mark.both_stores


@pytest.mark.timeout(400)
def test_the_conformance_suite_passes(vitest, tmp_path, store_url):
    # The suite sends no token, and some of its tests give a long-poll only 5 s.
    options = ["--no-auth", "--long-poll-timeout", "0.5", *["--store", store_url] * bool(store_url)]
    with ServerProcess(tmp_path / "data", *options) as server:
        assert vitest("conformance.test.js", SERVER_URL=server.url) == 332
