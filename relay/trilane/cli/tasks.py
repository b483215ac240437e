"""``trilane tasks``."""

import json
from collections import Counter
from typing import IO, Any

import click

from trilane_protocol.states import RunStatus, TaskStatus

from ..client.runs import Run
from ..stdio import say
from .options import QUICK, Seconds, client_options, connect, json_option
from .output import compact, json_lines, table
from .task_view import counted, summarise, watch
from .task_worker import work


@click.group(commands=[work, watch])
def tasks() -> None:
    """Graphs of tasks, which workers take in an order that their needs and paths allow."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The second would silently replace the first, and a dependency or a path could be lost."""
    if len(found := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        task = f"task {found['id']!r}, " if "id" in found else ""
        raise click.ClickException(f"{task}field {key!r}: it is given twice")
    return found


@tasks.command()
@click.argument("file", type=click.File("rb"))
@click.option("--run", metavar="NAME", help="In place of the name in the file.")
@client_options
def submit(file: IO[bytes], run: str | None, **where: Any) -> None:
    """Submit the graph in FILE, or with - on stdin. Submitting it again changes nothing.

    \b
      {"run": "release-7", "tasks": [
        {"id": "build", "command": ["make"], "writes": ["dist/"]},
        {"id": "test", "command": ["make", "test"], "after": ["build"]}]}
    """
    try:
        graph = json.loads(file.read(), object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise click.ClickException(f"{file.name} is not in UTF-8; save it so") from None
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"{file.name} is not JSON: {error}") from None
    with connect(**where) as relay:
        done = relay.tasks.submit(graph | {"run": run} if run and type(graph) is dict else graph)
    say(
        f"run {done.run.name!r}: {done.added} added, {done.reused} reused; status {done.run.status}"
    )


@tasks.command()
@click.argument("run")
@click.argument("task", required=False)
@click.option("--status", type=click.Choice(list(map(str, TaskStatus))), help="Only these tasks.")
@json_option
@client_options
def show(run: str, task: str | None, status: str | None, as_json: bool, **where: Any) -> None:
    """List the tasks of RUN, or the attempts of one TASK."""
    if task and status:
        raise click.UsageError("--status is for the tasks of a run.")
    with connect(**where, first=QUICK) as relay:
        if as_json:
            json_lines(
                relay.tasks.attempts(run, task) if task else relay.tasks.list(run, status=status)
            )
        elif task:
            heading = ("ATTEMPT", "OUTCOME", "EXIT", "STARTED", "WORKER", "ERROR OR ARTIFACTS")
            attempts = (
                (
                    a.number,
                    a.outcome,
                    a.exit_code,
                    a.started_at,
                    a.holder,
                    a.error or compact(a.artifacts),
                )
                for a in relay.tasks.attempts(run, task)
            )
            if not table("{:>7}  {:<10} {:>4}  {:<19}  {:<20} {}", heading, attempts):
                say(f"task {task!r} has not been attempted")
        else:
            found = relay.tasks.list(run, status=status)
            rows = ((t.id, t.status, t.attempts, t.undo, t.error) for t in found)
            table(
                "{:<28} {:<10} {:>8}  {:<10} {}",
                ("TASK", "STATUS", "ATTEMPTS", "UNDO", "ERROR"),
                rows,
            )
            summarise(relay.tasks.run(run))


@tasks.command("ls")
@click.argument("prefix", default="")
@json_option
@client_options
def list_runs(prefix: str, as_json: bool, **where: Any) -> None:
    """List the runs under PREFIX."""
    with connect(**where, first=QUICK) as relay:
        found = relay.tasks.runs(prefix)
        rows = ((run.name, run.status, run.submitted_at, counted(run.counts)) for run in found)
        if as_json:
            json_lines(found)
        elif not table("{:<28} {:<10} {:<19}  {}", ("RUN", "STATUS", "SUBMITTED", "TASKS"), rows):
            say("there are no runs")


@tasks.command()
@click.argument("run")
@json_option
@client_options
def conflicts(run: str, as_json: bool, **where: Any) -> None:
    """List the pairs of tasks that never run at once."""
    with connect(**where, first=QUICK) as relay:
        found, heading = relay.tasks.conflicts(run), ("TASK", "TASK", "KIND", "PATH", "SYMBOL")
        if as_json:
            json_lines(found)
        elif not table("{:<24} {:<24} {:<12} {:<32} {}", heading, found):
            say("no tasks conflict")


def _steered(run: Run) -> None:
    if run.ended_at and run.status != RunStatus.CANCELLED:
        raise click.ClickException(f"run {run.name!r} is over: {run.status}")
    summarise(run)


@tasks.command()
@click.argument("run")
@client_options
def pause(run: str, **where: Any) -> None:
    """Let no further task of RUN begin."""
    with connect(**where) as relay:
        _steered(relay.tasks.pause(run))


@tasks.command()
@click.argument("run")
@client_options
def resume(run: str, **where: Any) -> None:
    """Go on with a run that is paused."""
    with connect(**where) as relay:
        _steered(relay.tasks.resume(run))


@tasks.command()
@click.argument("run")
@click.option("--grace", type=Seconds(least=0), help="For running tasks to stop. [default: 10]")
@click.option("--no-undo", is_flag=True, help="Undo nothing, or nothing more.")
@client_options
def cancel(run: str, grace: float | None, no_undo: bool, **where: Any) -> None:
    """Stop RUN. Its workers then undo the tasks that have succeeded."""
    with connect(**where) as relay:
        (summarise if no_undo else _steered)(relay.tasks.cancel(run, grace=grace, undo=not no_undo))


@tasks.command()
@click.argument("run")
@click.argument("task")
@click.argument("outcome", type=click.Choice(["succeeded", "failed", "retry"]))
@client_options
def settle(run: str, task: str, outcome: Any, **where: Any) -> None:
    """Say what became of a TASK that is in doubt."""
    with connect(**where) as relay:
        say(f"task {task!r}: {relay.tasks.settle(run, task, outcome)}")


@tasks.command()
@click.argument("run")
@client_options
def rm(run: str, **where: Any) -> None:
    """Forget a run that is over, and its events. The output of its tasks stays."""
    with connect(**where) as relay:
        relay.tasks.run(run)
        relay.tasks.delete(run)
