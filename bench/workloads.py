"""The suite: each workload, the figures that it yields, and their targets."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from . import isolation, throughput
from .meter import Figures
from .systems.system import System
from .systems.trilane import Trilane


@dataclass(frozen=True)
class Target:
    text: str
    #: Given the figure's median for each system that ran.
    met: Callable[[Mapping[str, float]], bool]


def at_most(limit: float) -> Target:
    return Target(f"at most {limit:,}", lambda medians: medians[Trilane.name] <= limit)


def at_least(limit: float) -> Target:
    return Target(f"at least {limit:,}", lambda medians: medians[Trilane.name] >= limit)


@dataclass(frozen=True)
class Figure:
    key: str
    unit: str
    target: Target | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    run: Callable[..., Awaitable[Figures]]
    figures: Sequence[Figure]
    systems: Sequence[type[System]] = (Trilane,)


WORKLOADS = [
    Workload(
        "firehose",
        partial(throughput.firehose, count=1_000_000),
        [Figure("rate", "chunks/s", at_least(585_000))],
    ),
    Workload(
        "replay",
        partial(throughput.replay, count=500_000),
        [Figure("rate", "chunks/s", at_least(4_200_000))],
    ),
    Workload(
        "overtaking",
        isolation.overtaking,
        [Figure("slowest", "ms to a control reply", at_most(300))],
    ),
    Workload("stalled", isolation.stalled, [Figure("growth", "MB more memory", at_most(100))]),
]
