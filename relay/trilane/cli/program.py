"""The command group, and how each kind of failure ends the process."""

import gc
import importlib
import keyword
import logging
import os
import signal
import sys
from types import FrameType
from typing import Any, Final, NoReturn

import click

from .. import local
from ..client.errors import TrilaneError
from ..stdio import say


class _Stopped(BaseException):
    """A signal asked us to stop. Unlike KeyboardInterrupt, click lets it through."""

    def __init__(self, number: int) -> None:
        self.number = number


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    raise _Stopped(number)


#: By command, its module. Only the one that is run is loaded.
_COMMANDS: Final = {
    **{name: name for name in ("serve", "run", "pipe", "tail", "ls", "attach")},
    **dict.fromkeys(("send", "cancel", "agents"), "steer"),
    **dict.fromkeys(("inbox", "lease"), "work"),
    **dict.fromkeys(("commit", "record", "cursor", "blob"), "state"),
    **dict.fromkeys(("ask", "answer", "decisions"), "deciding"),
    "tasks": "tasks",
    "token": "tokens",
    **dict.fromkeys(("trim", "rm", "erase", "retention"), "removal"),
    "export": "exporting",
    "import": "importing",
    **dict.fromkeys(("backup", "restore", "check", "salvage"), "upkeep"),
    **dict.fromkeys(("migrate", "renew-epochs"), "moving"),
}


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f".{_COMMANDS[cmd_name]}", __package__)
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(module, name + "_" * keyword.iskeyword(name))
        return command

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
