"""``trilane run``."""

import re
import secrets
import time
from pathlib import Path
from typing import Any

import click

from ..stdio import say
from .options import client_options
from .relaying import Job, Relaying, relaying_options


def _new_name(program: str) -> str:
    word = re.sub(r"[^\w.-]", "_", Path(program).name)[:40]
    return f"run/{word}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--stream", metavar="NAME", help="The stream. [default: a new name under run/]")
@click.option(
    "--allow-input", is_flag=True, help="Let `trilane send` and `attach` type into the command."
)
@relaying_options
@client_options
@click.argument("command", nargs=-1, required=True)
def run(command: tuple[str, ...], stream: str | None, **options: Any) -> int:
    """Run COMMAND in a terminal of its own, show its output and relay it.

    Exits with the command's code. While the server is away the command runs on, and its output
    waits on disk. Output that cannot be delivered in the end is left in a file. The values of
    secret-looking variables are masked in the stream.

    \b
      trilane run --stream build -- make -j4
    """
    job = Job(command, _new_name(command[0]) if stream is None else stream)

    def opened() -> None:
        if stream is None:
            say(f"watch with: trilane tail {job.stream}")

    ran = Relaying(**options).run(job, opened)
    if ran.trouble or ran.stopped:
        say(ran.trouble or "the command was cancelled")
    return ran.code
