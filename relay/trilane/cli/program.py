"""The command group, and how each kind of failure ends the process."""

import gc
import logging
import os
import signal
import sys
from types import FrameType
from typing import Any, NoReturn

import click

from .. import local
from ..client.errors import TrilaneError
from ..stdio import say
from .ls import ls
from .pipe import pipe
from .run import run
from .serve import serve
from .tail import tail
from .upkeep import backup, check, restore, salvage


class _Stopped(BaseException):
    """A signal asked us to stop. Unlike KeyboardInterrupt, click lets it through."""

    def __init__(self, number: int) -> None:
        self.number = number


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    raise _Stopped(number)


class _Program(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Whoever read our output has had enough, as `head` does. That is no failure.
            return None


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trilane", message="trilane %(version)s")
def trilane() -> None:
    """Relay the live output of agents and commands, and lose none of it.

    \b
      trilane serve                         start the server
      trilane run --stream build -- make    relay a command
      trilane tail build                    watch it, from the start

    Commands on the server's machine find its token by themselves. Elsewhere, set TRILANE_URL and
    TRILANE_TOKEN.
    """


for _command in (serve, run, pipe, tail, ls, backup, restore, check, salvage):
    trilane.add_command(_command)


def _open_standard_descriptors() -> None:
    """If one is closed, the next socket or file would take its number, and get our output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def main() -> NoReturn:
    gc.freeze()  # What is loaded stays, and going through it at exit takes a tenth of a short run.
    _open_standard_descriptors()
    # It warns of each write to a TLS connection that has just broken, which the client repeats.
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    for number in local.STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _stop)
    try:
        sys.exit(trilane.main(prog_name="trilane", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "trilane"
        say(f"{error.format_message()} See `{command} --help`.")
        sys.exit(error.exit_code)
    except click.ClickException as error:
        say(error.format_message())
        sys.exit(error.exit_code)
    except (TrilaneError, OSError) as error:
        say(error)
        sys.exit(1)
    except _Stopped as stopped:
        for note in getattr(stopped, "__notes__", ()):
            say(note)
        # Die of the signal, so that a shell running us in a loop stops too.
        signal.signal(stopped.number, signal.SIG_DFL)
        signal.raise_signal(stopped.number)
        sys.exit(128 + stopped.number)  # Process 1 of a container does not die of it.
