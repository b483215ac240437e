"""``trilane tasks watch``."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

import click

from trilane_protocol import jsontext
from trilane_protocol.fields import Payload
from trilane_protocol.states import FINISHED, RunStatus, TaskStatus
from trilane_protocol.text import printable

from .. import blocking
from ..client.runs import Run
from ..client.subscription import Chunk
from ..stdio import STDERR, STDOUT, say, write_all
from .options import client_options, connect

_REDRAW_SECONDS: Final = 0.1
_BAR: Final = "{desc} {n}/{total} |{bar:24}|{unit}"
#: The bar has them.
_QUIET: Final = (TaskStatus.PENDING, TaskStatus.READY)


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[status]} {status}" for status in TaskStatus if status in counts)


def summarise(run: Run) -> None:
    say(f"run {run.name!r}: {run.status}; {counted(run.counts)}")


def conclude(run: Run) -> int:
    summarise(run)
    return int(run.status != RunStatus.SUCCEEDED)


def _line(event: Payload) -> str:
    at = time.strftime("%H:%M:%S", time.localtime(event["at"] / 1000))
    if "task" not in event:
        return f"{at}  {'run':<10} {event['run']}"
    notes = [
        f"attempt {event['attempt']}" if event.get("attempt", 1) > 1 else None,
        event.get("holder"),
        event.get("error"),
        f"by {event['because']}" if "because" in event else None,
        "see `trilane tasks settle`" if event["status"] == TaskStatus.IN_DOUBT else None,
    ]
    return printable(
        f"{at}  {event['status']:<10} {event['task']}  {'; '.join(filter(None, notes))}"
    )


def _lines(batch: list[Chunk]) -> Iterator[str]:
    for chunk in batch:
        # Whoever may produce there can add anything.
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
            event = jsontext.loads(chunk.text.encode())
            if event.get("status") not in _QUIET or "error" in event:
                yield _line(event)


@contextlib.contextmanager
def _display() -> Iterator[Callable[[list[str], Run | None], None]]:
    """Prints lines, above a bar if stderr is a terminal."""
    from tqdm import tqdm  # Slow to import.

    with tqdm(
        bar_format=_BAR, total=1, unit="", disable=None, leave=False, dynamic_ncols=True
    ) as bar:

        def show(lines: list[str], run: Run | None) -> None:
            bar.clear()
            write_all(STDOUT, "".join(f"{line.rstrip()}\n" for line in lines).encode())
            if run:
                bar.total, bar.n = run.total, sum(run.counts.get(s, 0) for s in FINISHED)
                bar.set_description_str(printable(f"{run.name}: {run.status}"), refresh=False)
                bar.unit = f" {counted(run.counts)}"
                bar.refresh()

        yield show


def _follow(relay: blocking.Relay, name: str) -> None:
    live = os.isatty(STDERR)
    events = relay.subscribe(name, offset=relay.describe(name).first_offset)
    with _display() as show:
        for batch in events.batches():
            show(list(_lines(batch)), relay.tasks.run(name) if live else None)
            time.sleep(_REDRAW_SECONDS if live and len(batch) < 100 else 0)


@click.command()
@click.argument("run")
@client_options
def watch(run: str, **where: Any) -> int:
    """Follow RUN until it is over, with its progress on a terminal. Exits 0 if it succeeded."""
    with connect(**where) as relay:
        relay.tasks.run(run)
        _follow(relay, run)
        return conclude(relay.tasks.run(run, wait=None))
