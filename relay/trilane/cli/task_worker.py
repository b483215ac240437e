"""``trilane tasks work``."""

import os
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final

import click

from trilane_protocol import jsontext

from .. import blocking
from ..client.errors import Fenced, Refused
from ..stdio import STDIN, say
from .options import client_options, connect, holder, ttl_option
from .relaying import Job, Ran, Relaying, relaying_options
from .supervisor import Supervisor
from .task_view import conclude

#: How long a command has to stop if its lease is lost, and if we are told to.
_LOST_SECONDS: Final = 0.5
_SIGNALLED_SECONDS: Final = 5.0
#: And how long we then wait for a server that is away.
_HURRIED_SECONDS: Final = 2.0
_QUIET_SECONDS: Final = 30.0


def _give_stdin(data: bytes) -> None:
    """Ours becomes the command's. No task may take the keyboard, or what another was to read."""
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        os.dup2(file.fileno(), STDIN)


class _Worker:
    def __init__(self, relay: blocking.Relay, relaying: Relaying, command: Sequence[str]) -> None:
        self._relay = relay
        self._relaying = relaying
        self._command = command
        self._supervisor = relaying.supervisor = Supervisor(self._stop)

    def _stop(self) -> None:
        self._relaying.stop_within(_SIGNALLED_SECONDS)
        self._relaying.hurry(_HURRIED_SECONDS)
        self._relay.options.retry_for = _HURRIED_SECONDS

    def attempt(self, task: blocking.Task) -> None:
        say(f"task {task.id!r}, attempt {task.attempt}")
        _give_stdin(b"" if task.input is None else jsontext.dumps(task.input) + b"\n")
        self._relaying.forget_stop()
        # A little of a grace is kept for the report.
        task.on_stop = lambda left: self._relaying.stop_within(
            max(left - 1, left / 2) or _LOST_SECONDS
        )
        with self._supervisor.attempt(), tempfile.TemporaryDirectory(prefix="trilane-") as folder:
            (listed := Path(folder, "artifacts")).touch()
            variables = {"RUN": task.run, "TASK": task.id, "ATTEMPT": task.attempt}
            job = Job(task.command or self._command, task.stream, task.generation, variables)
            variables["ARTIFACTS"] = listed
            try:
                with task:
                    outcome = self._report(task, self._relaying.run(job), listed)
            except Fenced:
                outcome = "its lease was lost, and its result does not count"
            except Refused as refused:
                outcome = str(refused)
            say(f"task {task.id!r}: {outcome}")

    def _report(self, task: blocking.Task, ran: Ran, listed: Path) -> str:
        """Exit code 0 after a stop may not mean done. In a cancel it is taken so, to be undone."""
        ours = self._supervisor.signal or task.lost or (task.cancelled and ran.code)
        if ran.stopped and ours:
            why = "it was stopped by a cancel" if task.cancelled else "its worker was stopped"
            task.release(f"{why}; exit code {ran.code}")
            return "stopped"
        cancelled = ran.stopped and not task.cancelled
        error = "it was cancelled" if cancelled else ran.trouble
        finish = partial(task.finish, exit_code=ran.code, retry=not cancelled)
        try:
            status = finish(error, artifacts=self._artifacts(task, listed))
        except Fenced:
            raise
        except (OSError, ValueError, Refused) as trouble:
            text = self._relaying.masker(self._relay).feed(os.fsencode(str(trouble)), final=True)
            error = error or f"its artifacts cannot be stored: {os.fsdecode(text)}"
            status = finish(error)
        return f"{status}: {error or f'exit code {ran.code}'}" if error or ran.code else status

    def _artifacts(self, task: blocking.Task, listed: Path) -> dict[str, str]:
        found = {}
        names = os.fsdecode(listed.read_bytes()).splitlines() if listed.is_file() else []
        for name in filter(None, names):
            if not Path(name).is_file():
                raise ValueError(f"{name!r} is not a file")
            with Path(name).open("rb") as file:
                found[name] = self._relay.blobs.put(file, under=task.stream)
        return found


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
        worker = _Worker(relay, relaying, command)
        only: Any = None if command else "commands"
        wait: float | None = _QUIET_SECONDS
        while True:
            if task := relay.tasks.claim(run, only=only, ttl=ttl, wait=wait, holder=holder()):
                worker.attempt(task)
                wait = _QUIET_SECONDS
            elif (found := relay.tasks.run(run)).ended_at:
                return conclude(found)
            else:
                say(f"nothing to do for now; `trilane tasks show` says what {run!r} waits for")
                wait = None
