"""Two nodes on PostgreSQL, with its default settings. Viewers are on the second."""

import asyncio
import contextlib
from collections.abc import Sequence

import psutil

from ..postgres import Postgres
from .system import Arrived, Expected
from .trilane import COMMAND, Producer, Trilane, Viewer


class Node(Trilane):
    store = ""

    def command(self) -> list[str]:
        return [*COMMAND, "serve", "--port", str(self.port), "--store", self.store]


class Nodes(Node):
    #: Whether producers take turns between the nodes too.
    spread = False

    def __init__(self, folder) -> None:
        super().__init__(folder)
        (folder / "other").mkdir()
        self._other = Node(folder / "other")
        self._other.token, self._other.failed = self.token, self.failed
        self._other.socket_token = self.socket_token
        self._database = contextlib.ExitStack()
        self._producers = 0

    @classmethod
    def path(cls) -> str | None:
        return Postgres.programs()

    async def start(self) -> float:
        if not self.store:
            self._postgres = self._database.enter_context(Postgres())
            self.store = self._other.store = self._postgres.database()
        return max(await asyncio.gather(super().start(), self._other.start()))

    async def _stop_nodes(self) -> None:
        await asyncio.gather(super().stop(), self._other.stop())

    async def stop(self) -> None:
        with self._database:
            await self._stop_nodes()

    async def restart(self) -> float:
        await self._stop_nodes()
        return await self.start()

    def disconnect(self) -> None:
        super().disconnect()
        self._other.disconnect()

    async def producer(self, streams: Sequence[str]) -> Producer:
        self._producers += 1
        if self.spread and self._producers % 2:
            return await self._other.producer(streams)
        return await super().producer(streams)

    async def viewer(
        self, streams: Sequence[str], expected: Sequence[Expected], arrived: Arrived
    ) -> Viewer:
        return await self._other.viewer(streams, expected, arrived)

    def database_seconds(self) -> float:
        """The CPU of all its processes, also of those that have ended."""
        master = psutil.Process(self._postgres.pid)
        total = sum(master.cpu_times()[:4])
        for child in master.children():
            with contextlib.suppress(psutil.Error):
                total += sum(child.cpu_times()[:2])
        return total

    def cpu_seconds(self) -> float:
        return super().cpu_seconds() + self._other.cpu_seconds() + self.database_seconds()
