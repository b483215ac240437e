"""``trilane serve``."""

import os
from pathlib import Path

import click

from trilane_protocol.limits import DEFAULT_PORT

from .. import local
from .options import Seconds


@click.command(context_settings={"auto_envvar_prefix": "TRILANE", "show_default": True})
@click.option("--host", default="127.0.0.1", show_envvar=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    default=DEFAULT_PORT,
    show_envvar=True,
    help="The port for WebSocket and HTTP. 0 takes a free one.",
)
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    show_default="trilane in your user data folder",
    show_envvar=True,
    help="The folder for transcripts and the token.",
)
@click.option(
    "--keepalive",
    type=Seconds(),
    default=15,
    show_envvar=True,
    help="Ping each peer this often, and drop one that misses three in a row.",
)
@click.option(
    "--no-auth",
    is_flag=True,
    show_envvar=True,
    help="Let in every program on this machine. Only on a loopback address.",
)
def serve(host: str, port: int, data: Path | None, keepalive: float, no_auth: bool) -> None:
    """Start the server. Stop it with Ctrl-C or SIGTERM.

    Clients need a token. It is TRILANE_TOKEN if that is set. Otherwise it is made on the first
    start and kept in the data folder, where your own commands find it.
    """
    # Here, so that client commands do not pay for loading the server.
    from trilane_store.errors import StoreError

    from ..server.process import run_until_signalled
    from ..server.settings import Settings, StartupError

    settings = Settings(
        data=Path(os.path.expanduser(data or local.default_data())),  # noqa: PTH111  # never raises
        host=host,
        port=port,
        token=os.environ.get("TRILANE_TOKEN", "").strip() or None,
        no_auth=no_auth,
        keepalive=keepalive,
    )
    try:
        run_until_signalled(settings)
    except (StartupError, StoreError) as error:
        raise click.ClickException(str(error)) from error
