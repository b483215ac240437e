"""``trilane ls``."""

import time
from typing import Any

import click

from trilane_protocol import jsontext
from trilane_protocol.fields import Payload
from trilane_protocol.states import Status

from ..stdio import STDOUT, say, write_all
from .options import QUICK, Field, client_options, connect, json_option

# The name comes last, so that rows line up without all of them being known first.
_ROW = "{:<12} {:>11}  {:<19}  {}\n"


def _row(entry: Payload) -> bytes:
    code = entry.get("exitCode")
    status = f"{entry['status']} ({code})" if code else entry["status"]
    updated = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry["updatedAt"] / 1000))
    return _ROW.format(status, entry["nextOffset"], updated, entry["stream"]).encode()


@click.command()
@click.argument("prefix", default="")
@click.option(
    "--status",
    type=click.Choice([str(status) for status in Status if status is not Status.ABSENT]),
    help="Only those with this status.",
)
@click.option("--meta", type=Field(), multiple=True, help="Only those with this in their metadata.")
@json_option
@client_options
def ls(
    prefix: str,
    status: str | None,
    meta: tuple[tuple[str, Any], ...],
    as_json: bool,
    url: str | None,
    retry_for: float | None,
) -> None:
    """List streams by name, or those whose names start with PREFIX."""
    heading = _ROW.format("STATUS", "CHUNKS", "UPDATED", "STREAM").encode()
    with connect(url, retry_for, QUICK) as relay:
        for page in filter(None, relay.pages(prefix, status=status, meta=dict(meta) or None)):
            if as_json:
                write_all(STDOUT, b"".join([jsontext.dumps(entry) + b"\n" for entry in page]))
            else:
                write_all(STDOUT, heading + b"".join(map(_row, page)))
                heading = b""
    if heading and not as_json:
        if status or meta:
            say("no stream matches")
        else:
            say(f"no stream's name starts with {prefix!r}" if prefix else "no streams yet")
