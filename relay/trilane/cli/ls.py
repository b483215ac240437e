"""``trilane ls``."""

import time

import click

from trilane_protocol import jsontext
from trilane_protocol.fields import Payload

from ..stdio import STDOUT, say, write_all
from .options import QUICK, client_options, connect

# The name comes last, so that rows line up without all of them being known first.
_ROW = "{:<12} {:>11}  {:<19}  {}\n"


def _row(entry: Payload) -> bytes:
    code = entry.get("exitCode")
    status = f"{entry['status']} ({code})" if code else entry["status"]
    updated = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry["updatedAt"] / 1000))
    return _ROW.format(status, entry["nextOffset"], updated, entry["stream"]).encode()


@click.command()
@click.argument("prefix", default="")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@client_options
def ls(prefix: str, as_json: bool, url: str | None, retry_for: float | None) -> None:
    """List streams by name, or those whose names start with PREFIX."""
    with connect(url, retry_for, QUICK) as relay:
        for number, page in enumerate(relay.pages(prefix)):
            if as_json:
                write_all(STDOUT, b"".join([jsontext.dumps(entry) + b"\n" for entry in page]))
            elif page:
                heading = "" if number else _ROW.format("STATUS", "CHUNKS", "UPDATED", "STREAM")
                write_all(STDOUT, heading.encode() + b"".join(map(_row, page)))
            elif not number:
                say(f"no stream's name starts with {prefix!r}" if prefix else "no streams yet")
