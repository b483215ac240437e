"""Kills and power cuts. `--kills 200` makes the long run."""

import pytest

from tests.faults.ledger import Lost

pytestmark = pytest.mark.timeout(1200)


async def test_kills_at_any_moment_lose_nothing_and_double_nothing(victim, pytestconfig):
    in_recovery = 0
    for _ in range(0, pytestconfig.getoption("kills"), 5):
        await victim.die_under_load()
        await victim.die_after("start", 4)
        in_recovery += "listening" not in victim.log
        await victim.die_after("sealing", 20)
        for _ in range(2):
            victim.start()
            await victim.ledger.check()
            await victim.die_under_load()
        victim.start()
        await victim.ledger.check()
    await victim.check_everything()
    assert in_recovery
    assert all(account.delivered for account in victim.ledger.accounts)


async def cut_power(victim, share):
    victim.disk.cut_power(victim.random, share)
    # The note of commits is never synced. That it may be lost too leaves the verdict to the ledger.
    if victim.always:
        (victim.data / "lock").unlink()
    victim.start()
    await victim.ledger.check()


async def test_power_cuts_lose_nothing(victim, pytestconfig):
    for _ in range(0, pytestconfig.getoption("kills"), 10):
        await victim.die_under_load()
        await cut_power(victim, 0)
        await victim.die_under_load()
        victim.disk.cut_power(victim.random, 0.9)
        await victim.die_after("start", 4)
        victim.disk.cut_power(victim.random, 0.5)
        await victim.die_after("sealing", 20)
        await cut_power(victim, 0.99)
    await victim.check_everything()


async def test_with_fsync_off_a_power_cut_does_lose_what_was_acked(victim):
    victim.always = {"no_fsync": 1}
    victim.crash()
    await victim.die_under_load()
    with pytest.raises(Lost, match=r"were (acked|delivered), but \d+ are stored"):
        await cut_power(victim, 0)


async def test_a_disk_that_only_claims_to_sync_is_found_out_at_the_next_start(victim):
    victim.always = {"no_fsync": 1}
    victim.crash()
    await victim.die_under_load()
    victim.disk.cut_power(victim.random, 0)
    victim.launch()
    assert victim.popen.wait(30) == 1
    assert "it has 0 of" in victim.log
