"""Time and CPU over a stretch of a run, for the server and for the generator."""

import gc
import time
from collections.abc import Sequence

from .systems.system import System

Figures = dict[str, float]


class Meter:
    def __init__(self, system: System) -> None:
        self._system = system

    def _read(self) -> tuple[float, float, float]:
        return time.perf_counter(), self._system.cpu_seconds(), time.process_time()

    def __enter__(self) -> "Meter":
        gc.disable()  # A collection of the prepared input would show as the server's latency.
        self._start = self._read()
        return self

    def __exit__(self, *_: object) -> None:
        spent = (end - start for start, end in zip(self._start, self._read(), strict=True))
        self.seconds, self.server_cpu, self.generator_cpu = spent
        gc.enable()

    def loads(self) -> Figures:
        """In percent of one core."""
        return {
            "server_cpu": 100 * self.server_cpu / self.seconds,
            "generator_cpu": 100 * self.generator_cpu / self.seconds,
        }


def percentiles(seconds: Sequence[float]) -> Figures:
    """In milliseconds."""
    ordered = sorted(seconds)
    return {f"p{p}": 1000 * ordered[len(ordered) * p // 100] for p in (50, 99)}
