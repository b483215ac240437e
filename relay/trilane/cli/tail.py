"""``trilane tail``."""

from functools import partial

import click

from trilane_protocol.states import Status

from .. import blocking
from ..client.errors import Gap, NotFound
from ..client.relay import CONNECT_WITHIN
from ..stdio import STDOUT, say, write_all
from .follow import Following, print_labelled
from .options import QUICK, Count, client_options, connect


def _report(name: str, erased: list[range]) -> None:
    while erased:
        offsets = erased.pop(0)
        say(f"stream {name!r}: offsets {offsets[0]} to {offsets[-1]} were erased")


def _print(name: str, chunks: blocking.Subscription) -> None:
    try:
        for data in chunks.as_bytes():
            _report(name, chunks.erased)
            write_all(STDOUT, data)
    finally:
        _report(name, chunks.erased)
    if chunks.ending and chunks.ending.status == Status.ABANDONED:
        raise click.ClickException(f"stream {name!r} was abandoned by its producer")


@click.command()
@click.argument("name", required=False)
@click.option("--prefix", metavar="PREFIX", help="Follow every stream under it, now and later.")
@click.option("--from", "offset", type=Count(), metavar="N", help="Start at offset N.")
@click.option("--last", type=Count(), metavar="N", help="Start N chunks before the head.")
@click.option(
    "--cursor",
    metavar="NAME",
    help="Start where this cursor is, and move it past what is printed.",
)
@click.option("--no-follow", is_flag=True, help="Stop at the head, and fail if there is no stream.")
@client_options
def tail(
    name: str | None,
    prefix: str | None,
    offset: int | None,
    last: int | None,
    cursor: str | None,
    no_follow: bool,
    url: str | None,
    retry_for: float | None,
) -> int:
    """Print the stream NAME from its start, and follow it until it ends.

    Waits for a stream that does not exist yet, and carries on across restarts of the server. Exits
    1 if part of the stream is not to be had. --from counts before --cursor, and that before --last.

    With --prefix in place of NAME, each line is labelled with its stream, and it follows until it
    is stopped.
    """
    if (name is None) == (prefix is None):
        raise click.UsageError("Give either NAME or --prefix.")
    if prefix is not None and (offset is not None or cursor):
        raise click.UsageError("--from and --cursor are for one stream.")
    with connect(url, retry_for, QUICK if no_follow else CONNECT_WITHIN) as relay:
        if name is None:
            pieces = relay.iterate(lambda r: Following(r, last, not no_follow).pieces(prefix or ""))
            return 0 if print_labelled(pieces) else 1
        subscribe = partial(relay.subscribe, name, follow=not no_follow)
        chunks = subscribe(offset=offset, cursor=cursor, last=last)
        try:
            try:
                _print(name, chunks)
            except Gap as gap:
                if (offset, cursor, chunks.epoch) != (None, None, None):
                    raise
                # No place was asked for, and nothing has been printed, so show what is kept.
                say(f"stream {name!r} is kept only from offset {gap.offset} on")
                _print(name, subscribe(offset=gap.offset, epoch=gap.epoch))
                return 1
        except Gap as gap:
            hint = "" if gap.epoch is None else f"; to go on, pass --from {gap.offset}"
            raise click.ClickException(f"{gap}{hint}") from gap
        except NotFound as error:
            raise click.ClickException(f"{error}; `trilane ls` lists them") from error
    return 0
