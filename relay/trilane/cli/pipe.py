"""``trilane pipe``."""

import contextlib
import os
import select
from collections.abc import Iterator
from functools import partial

import click

from trilane_protocol.content import Form, form_of
from trilane_protocol.limits import MAX_CHUNK_BYTES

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


def _messages() -> Iterator[str]:
    with open(STDIN, encoding="utf-8-sig", errors="surrogateescape", closefd=False) as lines:
        yield from filter(
            None, map(str.strip, iter(partial(lines.readline, 2 * MAX_CHUNK_BYTES), ""))
        )


@click.command()
@click.argument("name")
@click.option("--ephemeral", is_flag=True, help="Have the stream deleted a day after its ending.")
@client_options
def pipe(name: str, ephemeral: bool, url: str | None, retry_for: float | None) -> None:
    """Relay stdin to the stream NAME, byte for byte.

    Exits 0 once all of it is on the server's disk and the stream has ended. If NAME exists, this is
    a new attempt: it appends, and any earlier producer is fenced off. A JSON stream takes a message
    from each line.

    \b
      make 2>&1 | trilane pipe build
    """
    with (
        connect(url, retry_for) as relay,
        relay.produce(name, lifecycle="ephemeral" if ephemeral else None) as out,
    ):
        for data in _messages() if form_of(out.content_type) is Form.JSON else _input():
            out.write(data)
