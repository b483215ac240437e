"""``trilane send``, ``cancel`` and ``agents``."""

import sys

import click

from trilane_protocol.commands import DEFAULT_GRACE
from trilane_protocol.limits import MAX_INPUT_LENGTH
from trilane_protocol.states import Status
from trilane_protocol.text import byte_decoder

from ..stdio import say
from .options import QUICK, Seconds, client_options, connect, json_option
from .output import compact, json_lines, table


@click.command()
@click.argument("name")
@click.argument("text")
@click.option("-n", "--no-newline", is_flag=True, help="Add no newline.")
@client_options
def send(name: str, text: str, no_newline: bool, url: str | None, retry_for: float | None) -> None:
    """Send TEXT and a newline to the producer of the stream NAME. With -, send stdin as it is.

    Exits 0 once it is stored. The producer gets it even if it is reconnecting just now.
    """
    with connect(url, retry_for) as relay:
        if text != "-":
            text += "" if no_newline else "\n"
            for start in range(0, len(text) or 1, MAX_INPUT_LENGTH):
                relay.send(name, text[start : start + MAX_INPUT_LENGTH])
            return
        decoder, data = byte_decoder(), b"..."
        while data:
            data = sys.stdin.buffer.read1(MAX_INPUT_LENGTH // 2)  # type: ignore[union-attr]
            if text := decoder.decode(data, final=not data):
                relay.send(name, text)


@click.command()
@click.argument("name")
@click.option(
    "--grace",
    type=Seconds(least=0),
    default=DEFAULT_GRACE,
    show_default=True,
    help="How long its producer has, before the server ends the stream itself.",
)
@click.option("--no-wait", is_flag=True, help="Exit once the request is stored.")
@client_options
def cancel(
    name: str, grace: float, no_wait: bool, url: str | None, retry_for: float | None
) -> None:
    """Stop the producer of the stream NAME, and wait until the stream has ended."""
    with connect(url, retry_for) as relay:
        status = relay.cancel(name, grace=grace, wait=not no_wait)
    if status not in (Status.OPEN, Status.CANCELLED):
        say(f"stream {name!r} has ended as {status}")


@click.command()
@click.argument("prefix", default="")
@click.option("--viewers", "only_viewers", is_flag=True, help="List only the viewers.")
@json_option
@client_options
def agents(
    prefix: str, only_viewers: bool, as_json: bool, url: str | None, retry_for: float | None
) -> None:
    """List the registered agents, and then the viewers with their lag in chunks.

    PREFIX is for agents' instances and viewers' streams. In JSON, only agents have an `instance`.
    """
    with connect(url, retry_for, QUICK) as relay:
        registered = () if only_viewers else relay.agents(prefix)
        if as_json:
            json_lines(registered)
            json_lines(relay.viewers(prefix))
            return
        any_agent = table(
            "{:<24} {:<9} {:<19}  {:<24} {}",
            ("INSTANCE", "STATE", "LAST SEEN", "STREAMS", "CAPABILITY"),
            (
                (
                    a.instance,
                    "connected" if a.connected else "lost",
                    a.last_seen,
                    ",".join(a.streams) or None,
                    compact(a.capability),
                )
                for a in registered
            ),
        )
        any_viewer = table(
            "{:<24} {:>11} {:>11}  {}",
            ("\n" * any_agent + "VIEWER".ljust(24), "OFFSET", "LAG", "STREAM"),
            (
                (f"{v.identity}@{v.address}", v.offset, v.lag, v.stream)
                for v in relay.viewers(prefix)
            ),
        )
    if not (any_agent or any_viewer):
        say("no agent is registered, and nobody is viewing")
