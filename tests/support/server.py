import asyncio
import shutil
from contextlib import AsyncExitStack
from dataclasses import replace

import trilane
from tests.support.wire import Wire
from trilane.server.app import serve
from trilane.server.settings import Settings
from trilane_protocol.errors import Refusal
from trilane_store.errors import StoreError

TOKEN = "a-token+for/tests="


async def commit(committer, operation):
    future = asyncio.get_running_loop().create_future()
    committer.submit(operation, 0, lambda _, __, outcome: future.set_result(outcome))
    if isinstance(outcome := await future, Refusal):
        raise outcome
    return outcome


class Disk:
    """Stands between the committer and the real store, to be slow or to fail."""

    def __init__(self, store):
        self.ready = asyncio.Event()
        self.ready.set()
        self.broken = False
        self.groups = []
        self._write, store.write = store.write, self.write

    async def write(self, operations):
        await self.ready.wait()
        self.groups.append(len(operations))
        if self.broken:
            raise StoreError("disk I/O error")
        return await self._write(operations)


class LocalServer:
    def __init__(self, data, **settings):
        self.settings = Settings(data, **{"port": 0, "token": TOKEN, **settings})
        self._wires = []
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        self.drop_clients()
        await self.stop()

    async def start(self, **changes):
        self.settings = replace(self.settings, **changes)
        running = await self._stack.enter_async_context(serve(self.settings))
        self.url, self.token, self.services = running.url, running.token, running.services
        self.roster, self.data, self.store = running.roster, self.settings.data, self.settings.store
        self.port = int(self.url.rpartition(":")[2])
        self.settings = replace(self.settings, port=self.port)
        self.disk = Disk(self.services.store)

    async def stop(self):
        self.disk.ready.set()
        await self._stack.aclose()

    def drop_clients(self):
        while self._wires:
            self._wires.pop().abort()

    async def restart(self, **changes):
        self.drop_clients()
        await self.stop()
        await self.start(**changes)

    async def crash(self):
        """Come back with the files as they are now, as if nothing had been closed."""
        await self.services.committer.settled()
        if self.settings.store:
            return await self.restart()
        copy = self.settings.data.with_name(self.settings.data.name + "x")
        shutil.copytree(self.settings.data, copy)
        return await self.restart(data=copy)

    async def commit(self, operation):
        return await commit(self.services.committer, operation)

    async def wire(self, extended=True, **options):
        options.setdefault("token", self.token)
        self._wires.append(await Wire.connect(self.url, extended=extended, **options))
        return self._wires[-1]

    def relay(self, url=None, **options):
        return trilane.connect(url or self.url, **{"token": self.token, **options})
