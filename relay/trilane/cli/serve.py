"""``trilane serve``."""

import os
import re
import signal
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

import click

from trilane_protocol.limits import DEFAULT_PORT

from .. import local
from .options import Seconds, data_option, store_option


class _Networks(click.ParamType[tuple[IPv4Network | IPv6Network, ...]]):
    name = "networks"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[IPv4Network | IPv6Network, ...]:
        try:
            return tuple(map(ip_network, value.replace(",", " ").split()))
        except ValueError as error:
            self.fail(f"{error}; give addresses or networks, such as 10.0.0.0/8.", param, ctx)


class _Origins(click.ParamType[frozenset[str]]):
    name = "origins"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> frozenset[str]:
        """As a browser gives them: with no path, and with no port if it is the usual one."""
        origins = {origin.removesuffix("/") for origin in value.lower().replace(",", " ").split()}
        for origin in origins - {"none"}:
            if not re.fullmatch(r"[a-z][\w+.-]*://[\w.:\[\]-]+", origin, re.ASCII):
                self.fail(f"{origin!r} is not like https://app.example.com, or none.", param, ctx)
        return frozenset(
            re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", o) for o in origins
        )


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
@data_option("The folder for transcripts and the token.")
@store_option("Keep everything in this PostgreSQL database instead, which nodes can share.")
@click.option(
    "--keepalive",
    type=Seconds(),
    default=15,
    show_envvar=True,
    help="Ping each peer this often, and drop one that misses three in a row.",
)
@click.option(
    "--abandon-after",
    type=Seconds(),
    default=60,
    show_envvar=True,
    help="End a stream as abandoned once its producer has been gone for this long.",
)
@click.option(
    "--ephemeral-for",
    type=Seconds(least=0),
    default="24h",
    show_envvar=True,
    help="Delete an ephemeral stream this long after its ending.",
)
@click.option(
    "--long-poll-timeout",
    type=Seconds(),
    default=20,
    show_envvar=True,
    help="Answer a long-poll over HTTP after this long, if nothing has come.",
)
@click.option(
    "--allowed-origins",
    type=_Origins(),
    show_default="any, with a token",
    show_envvar=True,
    help="Let in only these sites' pages, given with commas, beside the server's own.",
)
@click.option(
    "--no-auth",
    is_flag=True,
    show_envvar=True,
    help="Let in every program on this machine. Only on a loopback address.",
)
@click.option(
    "--max-connections",
    type=click.IntRange(1),
    metavar="N",
    default=20_000,
    show_envvar=True,
    help="Turn away clients beyond this many.",
)
@click.option(
    "--trusted-proxies",
    type=_Networks(),
    default="",
    show_default="none",
    show_envvar=True,
    help="Believe X-Forwarded-For from these addresses or networks, given with commas.",
)
@click.option(
    "--open-metrics", is_flag=True, show_envvar=True, help="Serve /metrics without a token."
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_envvar=True,
    help="No level shows a token or a chunk.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    show_envvar=True,
    help="For people, or one JSON object a line.",
)
def serve(log_level: str, log_format: str, **options: Any) -> int:
    """Start the server. Stop it with Ctrl-C or SIGTERM.

    Clients need a token. It is TRILANE_TOKEN if that is set. Otherwise it is made on the first
    start and kept in the data folder, where your own commands find it.
    """
    given = click.get_current_context().get_parameter_source("data")
    if options["store"] and given is click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --data or else --store, which TRILANE_STORE also sets.")
    # Until the server has handlers of its own, which end it with 0.
    signal.pthread_sigmask(signal.SIG_BLOCK, local.STOP_SIGNALS)
    # Here, so that client commands do not pay for loading the server.
    from trilane_store.errors import StoreError

    from ..server.process import run_until_signalled
    from ..server.settings import Settings, StartupError

    settings = Settings(token=os.environ.get("TRILANE_TOKEN", "").strip() or None, **options)
    try:
        return run_until_signalled(settings, log_level, json_logs=log_format == "json")
    except (StartupError, StoreError) as error:
        raise click.ClickException(str(error)) from error
