import statistics
import tempfile
from pathlib import Path

import click
import uvloop

from .runner import run_once
from .workloads import WORKLOADS


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([workload.name for workload in WORKLOADS]))
@click.option("--runs", default=3, show_default=True, type=click.IntRange(1))
def main(names: tuple[str, ...], runs: int) -> None:
    """Measure Trilane on loopback, with fsync before every ack."""
    for workload in WORKLOADS:
        if workload.name in names or not names:
            parent = Path(tempfile.gettempdir())
            results = [
                uvloop.run(run_once(workload, workload.systems[0], 1, parent)) for _ in range(runs)
            ]
            for figure in workload.figures:
                values = [result[figure.key] for result in results]
                click.echo(
                    f"{workload.name}: {statistics.median(values):,.0f} {figure.unit} "
                    f"({min(values):,.0f} to {max(values):,.0f}; target {figure.target.text})"
                )


main()
