"""``trilane tasks work``."""

import os
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import click

from trilane_protocol import jsontext

from .. import blocking
from ..client.errors import Fenced, Refused
from ..stdio import STDIN, say
from .options import client_options, connect, holder, ttl_option
from .relaying import Job, Ran, Relaying, relaying_options
from .task_view import conclude

#: Of a command whose lease is lost, since another worker may be about to run it.
_LOST_GRACE: Final = 1.0
_QUIET_SECONDS: Final = 30.0


def _give_stdin(data: bytes) -> None:
    """Ours becomes the command's. No task may take the keyboard, or what another was to read."""
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        os.dup2(file.fileno(), STDIN)


def _artifacts(relay: blocking.Relay, task: blocking.Task, listed: Path) -> dict[str, str]:
    found = {}
    for name in filter(None, os.fsdecode(listed.read_bytes()).splitlines()):
        with Path(name).open("rb") as file:
            found[name] = relay.blobs.put(file, under=task.stream)
    return found


def _report(relay: blocking.Relay, task: blocking.Task, ran: Ran, listed: Path) -> str:
    if ran.signal or (ran.cancelled and (task.cancelled or task.lost)):
        task.release("it was stopped by a cancel" if task.cancelled else "its worker was stopped")
        return "stopped"
    error = "it was cancelled" if ran.cancelled else f"exit code {ran.code}" if ran.code else None
    ending: dict[str, Any] = {"exit_code": ran.code, "retry": not ran.cancelled}
    try:
        return task.finish(error, artifacts=_artifacts(relay, task, listed), **ending)
    except (OSError, Refused) as trouble:
        if isinstance(trouble, Fenced):
            raise
        return task.finish(error or f"its artifacts cannot be stored: {trouble}", **ending)


def _attempt(
    relay: blocking.Relay, relaying: Relaying, task: blocking.Task, command: Sequence[str]
) -> Ran | None:
    say(f"task {task.id!r}, attempt {task.attempt}")
    _give_stdin(b"" if task.input is None else jsontext.dumps(task.input) + b"\n")
    relaying.forget_stop()
    task.on_stop = lambda seconds: relaying.stop(seconds or _LOST_GRACE)
    ran = None
    try:
        with tempfile.NamedTemporaryFile(prefix="trilane-artifacts-") as listed, task:
            variables = {"RUN": task.run, "TASK": task.id, "ATTEMPT": task.attempt}
            variables["ARTIFACTS"] = listed.name
            job = Job(task.command or command, task.stream, task.generation, variables)
            ran = relaying.run(job)
            say(f"task {task.id!r}: {_report(relay, task, ran, Path(listed.name))}")
    except Fenced:
        say(f"task {task.id!r}: its lease was lost, and its result does not count")
    except Refused as refused:
        say(f"task {task.id!r}: {refused}")
    return ran


@click.command()
@click.argument("run")
@click.argument("command", nargs=-1)
@ttl_option
@relaying_options
@client_options
def work(run: str, command: Sequence[str], ttl: float, **options: Any) -> int:
    """Run the commands of RUN's tasks, one at a time, until it is over. Exits 0 if it succeeded.

    Each is relayed to the stream RUN/TASK, as by `trilane run`. It gets its task's input as JSON on
    stdin, and TRILANE_RUN, TRILANE_TASK and TRILANE_ATTEMPT. Files that it lists in the file
    TRILANE_ARTIFACTS are stored as blobs. Tasks with no command are run by COMMAND, or else left to
    other workers. Start several to work in parallel.
    """
    relaying = Relaying(**options)
    with connect(options["url"], options["retry_for"]) as relay:
        only: Any = None if command else "commands"
        wait: float | None = _QUIET_SECONDS
        while True:
            if task := relay.tasks.claim(run, only=only, ttl=ttl, wait=wait, holder=holder()):
                ran, wait = _attempt(relay, relaying, task, command), _QUIET_SECONDS
                if ran and ran.signal:
                    signal.raise_signal(ran.signal)
            elif (found := relay.tasks.run(run)).ended_at:
                return conclude(found)
            else:
                say(f"nothing to do for now; `trilane tasks show` says what {run!r} waits for")
                wait = None
