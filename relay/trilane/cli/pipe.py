"""``trilane pipe``."""

import contextlib
import os
import select
from collections.abc import Iterator

import click

from ..stdio import STDIN
from .options import client_options, connect


def _input() -> Iterator[bytes]:
    """Stdin as it comes. Empty now and then while it is quiet, so that a failure is noticed."""
    while True:
        if not select.select([STDIN], [], [], 0.5)[0]:
            yield b""
            continue
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(STDIN, 1 << 20)):
                return
            yield data


@click.command()
@click.argument("name")
@click.option("--ephemeral", is_flag=True, help="Have the stream deleted a day after its ending.")
@client_options
def pipe(name: str, ephemeral: bool, url: str | None, retry_for: float | None) -> None:
    """Relay stdin to the stream NAME, byte for byte.

    Exits 0 once all of it is on the server's disk and the stream has ended. If NAME exists, this is
    a new attempt: it appends, and any earlier producer is fenced off.

    \b
      make 2>&1 | trilane pipe build
    """
    with (
        connect(url, retry_for) as relay,
        relay.produce(name, lifecycle="ephemeral" if ephemeral else None) as out,
    ):
        for data in _input():
            out.write(data)
