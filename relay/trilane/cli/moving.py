"""``trilane migrate`` and ``renew-epochs``, for a store on PostgreSQL."""

import asyncio
from pathlib import Path

import click

from .. import local
from ..stdio import say
from .options import data_option, store_option
from .upkeep import counted, working


@click.command()
@data_option("The folder to copy. Stop its server first.")
@store_option("The database to fill. It must hold no streams or records.", required=True)
def migrate(data: Path, store: str) -> None:
    """Copy a data folder into PostgreSQL, all of it or nothing.

    Offsets, epochs and cursors stay as they are, so consumers carry on. With the same
    TRILANE_TOKEN, so do scoped tokens. The folder is then marked, and not served again.
    """
    from trilane_store.postgres import moving

    with working() as progress:
        moved = asyncio.run(moving.migrate(data, store, progress))
    say(f"copied: {counted(stream=moved.streams, record=moved.records)}")
    if (token := data / local.TOKEN_FILE).exists():
        say(f"give every node the token in {token} as TRILANE_TOKEN")


@click.command("renew-epochs")
@store_option("The database that was restored.", required=True)
def renew_epochs(store: str) -> None:
    """Tell consumers that a database has gone back in time, as after restoring a disk's snapshot.

    Every stream gets a new epoch, and scoped tokens need a new signing key.
    """
    from trilane_store.postgres import moving

    with working():
        say(f"renewed: {counted(stream=asyncio.run(moving.renew_epochs(store)))}")
