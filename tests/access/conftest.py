import pytest

import trilane


@pytest.fixture
async def mint(relay):
    key = await relay.tokens.signing_key()

    def mint(rights, prefixes="a/", subject="alice", **options):
        rights = rights.split(",")
        return trilane.mint_token(key, subject=subject, prefixes=prefixes, rights=rights, **options)

    return mint
