"""The options that commands share."""

import contextlib
import importlib.util
import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from trilane_protocol import jsontext
from trilane_protocol.commands import DEFAULT_TTL
from trilane_protocol.limits import MAX_INTEGER

from .. import blocking, local
from ..client.address import DEFAULT_URL
from ..client.relay import CONNECT_WITHIN, RETRY_FOR
from ..stdio import STDERR, say

F = TypeVar("F", bound=Callable[..., Any])

#: How long a command that only looks waits for a server that it has not reached.
QUICK = 2.0


_DURATIONS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SIZES = {"": 1, "b": 1} | {
    f"{letter}{ending}": base**power
    for power, letter in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def _with_unit(text: str, units: Mapping[str, float]) -> float:
    """Not a number, if it is none."""
    found = re.fullmatch(r"(inf|[-+\d.e]+) ?([a-z]*)", text.strip().lower())
    with contextlib.suppress(ValueError, KeyError):
        if found:
            return float(found[1]) * units[found[2]]
    return math.nan


class Size(click.ParamType[int]):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not 1 <= (size := _with_unit(str(value), _SIZES)) <= MAX_INTEGER:
            self.fail(f"{value!r} is no size, such as 500KB, 10MiB or 1GB.", param, ctx)
        return int(size)


class Seconds(click.ParamType[float]):
    name = "seconds"

    def __init__(self, least: float | None = None) -> None:
        """With no ``least``, anything above 0."""
        self._least = least

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        seconds = _with_unit(str(value), _DURATIONS)
        if math.isnan(seconds):
            self.fail(f"{value!r} is no duration, such as 90, 30m, 12h or 7d.", param, ctx)
        if self._least is None and not seconds > 0:
            self.fail(f"{value} is not more than 0 seconds.", param, ctx)
        if self._least is not None and not seconds >= self._least:
            self.fail(f"{value} is not {self._least:g} seconds or more.", param, ctx)
        return seconds


class Count(click.IntRange):
    name = "number"

    def __init__(self) -> None:
        super().__init__(0, MAX_INTEGER)

    def _describe_range(self) -> str:
        return "0 or more"


class Place(click.Path):
    """A path in which ~ is the home folder, since no shell expands that in a variable."""

    def __init__(self, file_okay: bool) -> None:
        super().__init__(file_okay=file_okay, readable=False, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the path is empty.", param, ctx)
        return super().convert(os.path.expanduser(value), param, ctx)  # noqa: PTH111  # never raises


def data_option(meaning: str) -> Callable[[F], F]:
    return click.option(
        "--data",
        type=Place(file_okay=False),
        default=local.default_data,
        show_default="trilane in your user data folder",
        envvar="TRILANE_DATA",
        show_envvar=True,
        help=meaning,
    )


def _store(context: click.Context, param: click.Parameter, url: str | None) -> str | None:
    """The URL is not repeated, since it may hold a password."""
    if url is None:
        return None
    if not (url := url.strip()).startswith(("postgresql://", "postgres://")):
        raise click.BadParameter("it must begin with postgresql://. For SQLite, use --data.")
    if not importlib.util.find_spec("asyncpg"):
        raise click.ClickException("PostgreSQL needs an extra: pip install 'trilane[postgres]'")
    return url


def store_option(meaning: str, required: bool = False) -> Callable[[F], F]:
    return click.option(
        "--store",
        metavar="URL",
        required=required,
        callback=_store,
        envvar="TRILANE_STORE",
        show_envvar=True,
        help=meaning,
    )


def url_option(command: F) -> F:
    meaning = f"Where the server is. [env: TRILANE_URL; default: {DEFAULT_URL}]"
    return click.option("--url", metavar="URL", help=meaning)(command)


def client_options(command: F) -> F:
    retry_for = click.option(
        "--retry-for",
        type=Seconds(),
        envvar="TRILANE_RETRY_FOR",
        help=f"Give up on a server that is away for this long. [env: TRILANE_RETRY_FOR; default: "
        f"{RETRY_FOR:g}, or less if it was never reached]",
    )
    return url_option(retry_for(command))


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def connect(
    url: str | None, retry_for: float | None, first: float = CONNECT_WITHIN
) -> blocking.Relay:
    """A relay that tells a person at a terminal when it is waiting for the server."""
    if os.isatty(STDERR) and first > QUICK:
        log = logging.getLogger("trilane.client")
        log.setLevel(logging.INFO)
        log.addHandler(_Notices())
    return blocking.connect(
        url, retry_for=retry_for or RETRY_FOR, connect_within=retry_for or first
    )


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
ttl_option = click.option(
    "--ttl",
    type=Seconds(least=0.05),
    default=DEFAULT_TTL,
    show_default=True,
    help="How long it is held without word from us.",
)


def parse_json(text: str | bytes) -> Any:
    """As editors and shells save it: in UTF-8 or UTF-16, with or without a byte-order mark."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"that is not JSON: {error}") from None


class Field(click.ParamType[tuple[str, Any]]):
    """KEY=VALUE, where a value that is not a JSON number, string, boolean or null is text."""

    name = "key=value"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, Any]:
        key, equals, text = value.partition("=")
        if not equals:
            self.fail(f"{value!r} has no = in it.", param, ctx)
        with contextlib.suppress(ValueError):
            if not isinstance(parsed := jsontext.loads(os.fsencode(text)), list | dict):
                return key, parsed
        return key, text


class Listing(click.Group):
    """A group whose command is ``ls``, unless another is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if named else ["ls", *args])


def holder() -> str:
    """What others see of our leases."""
    return f"{os.uname().nodename}:{os.getpid()}"
