"""The suite: each workload, the figures that it yields, and their targets."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from . import (
    capacity,
    clients,
    commands,
    console,
    graphs,
    http_throughput,
    isolation,
    overheads,
    paced,
    queues,
    throughput,
)
from .http_streams import BINARY, JSON, TEXT
from .meter import Figures
from .systems.nats import Nats
from .systems.nodes import Nodes
from .systems.redis import Redis
from .systems.reference import Reference
from .systems.system import System
from .systems.trilane import Trilane, TrilaneBase

PEERS = (Redis, Nats)
ALL = (Trilane, *PEERS)
#: Those that speak the Durable Streams protocol.
OVER_HTTP = (Trilane, Reference)


@dataclass(frozen=True)
class Target:
    text: str
    #: Given a figure's median by system. Raises ``KeyError`` if it needs one that did not run.
    met: Callable[[Mapping[str, float]], bool]

    def __and__(self, other: "Target") -> "Target":
        return Target(f"{self.text} and {other.text}", lambda m: self.met(m) and other.met(m))

    def __or__(self, other: "Target") -> "Target":
        return Target(f"{self.text} or {other.text}", lambda m: self.met(m) or other.met(m))


def at_most(limit: float) -> Target:
    return Target(f"≤ {limit:,}", lambda medians: medians[Trilane.name] <= limit)


def at_least(limit: float) -> Target:
    return Target(f"≥ {limit:,}", lambda medians: medians[Trilane.name] >= limit)


def times(factor: float, peer: type[System] | None = None) -> Target:
    """Of one peer, or else of the faster."""
    rivals = [peer] if peer else PEERS
    return Target(
        f"{factor}x {peer.name}" if peer else f"{factor}x",
        lambda medians: medians[Trilane.name] >= factor * max(medians[r.name] for r in rivals),
    )


@dataclass(frozen=True)
class Figure:
    key: str
    unit: str
    target: Target | None = None
    more_is_better: bool = False


@dataclass(frozen=True)
class Workload:
    name: str
    run: Callable[[System, float], Awaitable[Figures]]
    figures: Sequence[Figure]
    systems: Sequence[type[System]] = (Trilane,)


def _rate(target: Target | None, unit: str = "chunks/s", key: str = "rate") -> Figure:
    return Figure(key, unit, target, more_is_better=True)


def _firehose(name: str, count: int, size: int, kind: str) -> Workload:
    run = partial(throughput.firehose, count=count, size=size, kind=kind)
    return Workload(f"firehose-{name}", run, [_rate(times(2))], ALL)


def _per_cpu(target: Target | None) -> Figure:
    return _rate(target, "chunks per CPU second", "per_cpu")


def _http(name: str, unit: str, run: Callable[..., Awaitable[Figures]], **shape) -> Workload:
    return Workload(name, partial(run, **shape), [_rate(times(2, Reference), unit)], OVER_HTTP)


def _append(name: str, unit: str = "appends/s", **shape) -> Workload:
    return _http(name, unit, http_throughput.append, **shape)


def _catch_up(name: str, **shape) -> Workload:
    return _http(name, "messages/s", http_throughput.catch_up, **shape)


_HOSE = partial(throughput.firehose, count=1_000_000)
_FAN_OUT = partial(throughput.firehose, count=100_000, viewers=100)
_REPLAY = partial(throughput.replay, count=500_000)
#: Two runs of one thing differ by this much, so no more than this counts as no worse.
_NO_WORSE = at_most(1.2)
#: Comparing every pair would make it 10.
_ABOUT_LINEAR = at_most(1.5)

MAIN = [
    Workload("firehose", _HOSE, [_rate(times(4))], ALL),
    Workload(
        "fan-out",
        _FAN_OUT,
        [_rate(times(3), "deliveries/s")],
        ALL,
    ),
    Workload("replay", _REPLAY, [_rate(times(2))], ALL),
    Workload(
        "fleet",
        paced.fleet,
        [
            _per_cpu(times(2, Nats) & times(1.25, Redis)),
            Figure("p99", "ms at p99", at_most(10)),
            Figure("written", "bytes written per token", at_most(1000)),
            Figure("at_rest", "size at rest / payload", at_most(1.5)),
        ],
        ALL,
    ),
    Workload(
        "gateway",
        paced.gateway,
        [_per_cpu(times(2)), Figure("p99", "ms at p99")],
        ALL,
    ),
    Workload(
        "base-firehose",
        partial(throughput.firehose, count=500_000),
        [_rate(at_least(150_000) | times(1.25, Nats))],
        (TrilaneBase, *PEERS),
    ),
    Workload("client", clients.round_trip, [_rate(times(3), "tokens/s")], ALL),
    Workload(
        "blocking-client", partial(clients.round_trip, blocking=True), [_rate(None, "tokens/s")]
    ),
    Workload(
        "lone-token",
        paced.lone,
        [Figure("p50", "ms at p50"), Figure("beyond_fsync", "ms beyond one fsync", at_most(1))],
        ALL,
    ),
    Workload("firehose-packed", partial(_HOSE, packed=True), [_rate(None)], ALL),
    Workload("fan-out-packed", partial(_FAN_OUT, packed=True), [_rate(None, "deliveries/s")], ALL),
    Workload("replay-packed", partial(_REPLAY, packed=True), [_rate(None)], ALL),
    Workload("gateway-packed", partial(paced.gateway, packed=True), [_per_cpu(None)], ALL),
]
HTTP = [
    _append("http-append", content=TEXT, connections=64),
    _append("http-append-producer", content=JSON, connections=64, producer=True),
    _append("http-append-lone", content=TEXT, connections=1),
    _append("http-append-batch", "messages/s", content=JSON, connections=4, batch=100),
    _append("http-append-64KB", content=BINARY, connections=16),
    _catch_up("http-catch-up", content=TEXT, count=3000),
    _catch_up("http-catch-up-json", content=JSON, count=3000),
    _catch_up("http-catch-up-64KB", content=BINARY, count=250),
    _http("http-catch-up-small", "requests/s", http_throughput.catch_up_small),
    _http("sse-fan-out", "deliveries/s", http_throughput.fan_out, readers=100, connections=4),
]
CONSOLE = [
    Workload(
        "console-1GB",
        console.first_paint,
        [Figure(v, f"ms to the first paint as {v}", at_most(1000)) for v in ("terminal", "text")],
        (console.Browsed,),
    ),
    Workload(
        "console-100k",
        console.listing,
        [
            Figure("open", "ms to the first paint of the list", at_most(1000)),
            Figure("turn", "ms to the next page"),
            Figure("search", "ms to find the oldest stream"),
        ],
        (console.Browsed,),
    ),
    *(
        Workload(
            f"console-yes-{view}",
            partial(console.flood, view=view),
            [
                Figure("stop", "ms from Stop to `cancelled`"),
                Figure("frame", "ms for the longest frame"),
            ],
            (console.Browsed,),
        )
        for view in ("terminal", "text")
    ),
]
NODES = [
    Workload("nodes-firehose", _HOSE, [_rate(times(2, Redis))], (Nodes, Redis)),
    Workload("nodes-fan-out", _FAN_OUT, [_rate(times(2, Redis), "deliveries/s")], (Nodes, Redis)),
    Workload("nodes-replay", _REPLAY, [_rate(times(2, Redis))], (Nodes, Redis)),
    Workload(
        "nodes-lone-token",
        paced.lone,
        [Figure("p50", "ms at p50"), Figure("p99", "ms at p99", at_most(10))],
        (Nodes,),
    ),
    Workload(
        "nodes-fleet",
        paced.fleet_on_nodes,
        [
            _per_cpu(None),
            _rate(None, "chunks per CPU second of the database", "database"),
            Figure("p99", "ms at p99"),
        ],
        (Nodes,),
    ),
    Workload(
        "nodes-claim-and-ack",
        partial(queues.claim_and_ack, count=5000, limit=1),
        [_rate(times(2, Redis), "messages/s")],
        (Nodes, Redis),
    ),
]
WORKLOADS = [
    *MAIN,
    _firehose("5B", 1_000_000, 5, "source"),
    _firehose("log", 500_000, 200, "log"),
    _firehose("non-ascii", 500_000, 100, "non-ascii"),
    _firehose("2KB", 100_000, 2000, "source"),
    _firehose("30KB", 10_000, 30_000, "log"),
    _firehose("1MB", 300, 1_000_000, "source"),
    Workload(
        "claim-and-ack",
        partial(queues.claim_and_ack, count=20_000, limit=1),
        [_rate(times(2, Redis), "messages/s")],
        (Trilane, Redis),
    ),
    Workload(
        "claim-and-ack-100",
        partial(queues.claim_and_ack, count=200_000, limit=100),
        [_rate(times(2, Redis), "messages/s")],
        (Trilane, Redis),
    ),
    Workload(
        "idle-inboxes",
        queues.idle_inboxes,
        [
            Figure("claim", "ms for a claim"),
            Figure("idle_ratio", "with 100,000 idle / with 100", _NO_WORSE),
            Figure("other_ratio", "with 100,000 more waiting elsewhere / with 100", _NO_WORSE),
        ],
    ),
    *(
        Workload(
            f"graph-{shape}",
            partial(graphs.graph, shape=shape),
            [
                Figure("submit", "s to submit 10,000 tasks", at_most(2)),
                _rate(at_least(1000), "tasks claimed and finished/s, by 32 workers"),
                _rate(None, "by 4 workers", "few"),
                Figure("submit_ratio", "submitting a task / that with 1,000", _ABOUT_LINEAR),
                Figure("work_ratio", "working a task / that with 1,000", _ABOUT_LINEAR),
            ],
        )
        for shape in graphs.SHAPES
    ),
    Workload(
        "cancel",
        isolation.cancel_of_a_flood,
        [Figure("p50", "ms at p50"), Figure("p99", "ms at p99", at_most(50))],
    ),
    Workload(
        "keystroke",
        partial(isolation.under_load, probe=["bench.steerers", "keystrokes"]),
        [Figure("p50", "ms at p50", at_most(10)), Figure("p99", "ms at p99")],
    ),
    Workload(
        "scoped-tokens",
        overheads.scoped_tokens,
        [Figure("cost", "CPU per chunk / that with the server's token", at_most(1.05))],
    ),
    Workload(
        "sweeping",
        overheads.sweeping,
        [Figure("p99", "ms at p99", at_most(25)), Figure("seconds", "s until the room is back")],
    ),
    Workload(
        "ping",
        partial(isolation.under_load, probe=["bench.pinger"]),
        [Figure("p99", "ms at p99", at_most(10))],
    ),
    Workload("overtaking", isolation.overtaking, [Figure("slowest", "ms at worst", at_most(300))]),
    Workload("stalled", isolation.stalled, [Figure("growth", "MB more memory", at_most(100))]),
    Workload("idle", capacity.idle, [Figure("each", "KB per connection", at_most(25))]),
    Workload(
        "stored",
        capacity.stored,
        [
            Figure("start", "s to start after a kill", at_most(2)),
            Figure("memory", "MB of memory"),
            Figure("memory_ratio", "memory / that with a tenth", _NO_WORSE),
            Figure("reattach", "ms to reattach"),
            Figure("reattach_ratio", "reattach / that with a tenth", _NO_WORSE),
            Figure("ls", "ms for `ls` of 100"),
            Figure("ls_ratio", "`ls` / that with a tenth", _NO_WORSE),
            Figure("ls_all", "s for `ls` of all"),
        ],
    ),
    Workload(
        "commands-1KB",
        partial(commands.relay_file, size=1000),
        [Figure(f"{c}_ms", f"ms for `{c}`", at_most(200)) for c in ("pipe", "run", "tail", "ls")],
    ),
    Workload(
        "commands-1GB",
        partial(commands.relay_file, size=10**9),
        [_rate(None, f"MB/s through `{c}`", f"{c}_rate") for c in ("pipe", "run", "tail")],
    ),
    *CONSOLE,
    *NODES,
    *HTTP,
]
