"""The Prometheus metrics. No label holds a name, so their number is fixed.

The parts keep plain counters, which cost less than the library's, and they are read at a scrape.
"""

import asyncio
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Final

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trilane_protocol.errors import Code
from trilane_protocol.frames import Lane
from trilane_store.model import Change

from .roster import Cause, Roster
from .session import Services

_SECONDS: Final = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_LOOP_CHECK_SECONDS: Final = 0.1


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"trilane_{name}", meaning, value)


def _counter(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(f"trilane_{name}", meaning, value)


def _counters(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"trilane_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.commit_seconds = self._histogram("commit", "How long a commit took, with its fsync")
        self._loop_delay = self._histogram("loop_delay", "How late a timer of the event loop ran")

    def _histogram(self, name: str, meaning: str) -> Histogram:
        name = f"trilane_{name}_seconds"
        return Histogram(name, meaning, registry=self.registry, buckets=_SECONDS)

    def observe(self, services: Services, roster: Roster) -> None:
        self.registry.register(_Parts(services, roster))

    async def watch_loop(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            due = loop.time() + _LOOP_CHECK_SECONDS
            await asyncio.sleep(_LOOP_CHECK_SECONDS)
            self._loop_delay.observe(max(loop.time() - due, 0))


class _Parts(Collector):
    def __init__(self, services: Services, roster: Roster) -> None:
        self._services = services
        self._roster = roster
        self._chunks = self._bytes = 0
        self._started = time.time()
        services.store.watch(self._committed, only_own=True)

    def _committed(self, changes: Collection[Change], written: object) -> None:
        for change in changes:
            for batch in change.batches:
                self._chunks += batch.count
                self._bytes += len(batch.body)

    def collect(self) -> Iterable[Metric]:
        return [*self._connections(), *self._storing(), *self._delivering()]

    def _connections(self) -> Iterator[Metric]:
        roster = self._roster
        yield _gauge("start_time_seconds", "When the counters began", self._started)
        yield _gauge("connections", "Connections that have shown a token", len(roster.admitted))
        yield _gauge("connections_limit", "How many of those there may be", roster.limit)
        yield _gauge("guest_sockets", "Other sockets", len(roster.guests))
        yield _counter("connections_admitted", "Connections that were let in", roster.admissions)
        causes = {str(cause): roster.dismissals[cause] for cause in Cause}
        yield _counters("connections_refused", "Peers that were sent away", "cause", causes)

    def _storing(self) -> Iterator[Metric]:
        committer = self._services.committer
        yield _counter("chunks_stored", "Chunks that were committed", self._chunks)
        yield _counter("stored_bytes", "Their size as JSON", self._bytes)
        yield _gauge("uncommitted_bytes", "Requests waiting for the disk", committer.pending_bytes)
        yield _gauge("ready", "1, or 0 while writes are failing", committer.failure is None)

    def _delivering(self) -> Iterator[Metric]:
        hub = self._services.hub
        counts, lags = hub.scheduler.counts, hub.lags()
        delivered = counts.from_ring + counts.from_store
        yield _counter("chunks_delivered", "Chunks that were sent to consumers", delivered)
        yield _counter("ring_hits", "Of those, the ones that a ring had", counts.from_ring)
        yield _counter("ring_misses", "And the ones read from the store", counts.from_store)
        yield _gauge("ring_bytes", "Memory that rings hold", hub.statistics().ring_bytes)
        lanes = {lane.name.lower(): counts.lane_bytes[lane] for lane in Lane}
        yield _counters("sent_bytes", "Bytes that were written to clients", "lane", lanes)
        codes = {str(code): counts.refusals[code] for code in Code}
        yield _counters("refusals", "Requests that were refused", "code", codes)
        yield _gauge("subscriptions", "Live subscriptions", len(lags))
        yield _gauge("consumer_lag_chunks", "Chunks yet to be sent, in all", sum(lags))
        yield _gauge("consumer_lag_max_chunks", "To the one furthest behind", max(lags, default=0))
