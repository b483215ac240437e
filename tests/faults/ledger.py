"""Load, and the checker that compares what was acked, delivered and stored.

Its clients are bare, so nothing makes up for a loss. A chunk that was neither acked nor stored is
replaced by another, so a viewer that was shown it would be found out.
"""

import asyncio
import contextlib
import itertools

from websockets.exceptions import WebSocketException

from tests.support.wire import Wire

_ALL = 2**53 - 1
#: Tokens share journal rows, lines fill tails, and blocks go straight to segments.
_SIZES = {"tokens/1": 10, "tokens/2": 10, "tokens/3": 40, "lines": 900, "blocks": 35_000}
_serial = itertools.count()


class Lost(AssertionError):
    """What is stored is not what was promised."""


class Account:
    def __init__(self, name, size):
        self.name, self.size = name, size
        self.sent = []
        #: How many were acked, delivered, and found stored at the last check.
        self.acked = self.delivered = self.checked = 0
        self.refusals = []

    def add(self, count):
        self.sent += [f"{self.name} {next(_serial)} ".ljust(self.size, "é") for _ in range(count)]


class Ledger:
    def __init__(self, server, random):
        self.accounts = [Account(name, size) for name, size in _SIZES.items()]
        self._server = server
        self._random = random
        #: Short streams whose ending and cursor were confirmed since the last check.
        self._finished = []

    @property
    def acked(self):
        return sum(account.acked for account in self.accounts)

    @contextlib.asynccontextmanager
    async def _wire(self):
        wire = await Wire.connect(self._server.url, self._server.token)
        try:
            yield wire
        finally:
            wire.abort()

    @contextlib.asynccontextmanager
    async def load(self, coming_back=False):
        """A producer and a viewer for each stream, until the block ends or the server does."""
        self._coming_back = coming_back

        async def until_cut_off(work, account):
            for _ in itertools.count() if coming_back else range(1):
                with contextlib.suppress(OSError, WebSocketException):
                    async with self._wire() as wire:
                        await work(wire, account)
                await asyncio.sleep(0.02 * coming_back)

        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(until_cut_off(work, account))
                for account in self.accounts
                for work in (self._view, self._produce)
            ]
            tasks.append(group.create_task(until_cut_off(self._finish_streams, None)))
            yield tasks
            for task in tasks:
                task.cancel()

    async def _produce(self, wire, account):
        while True:
            if account.acked == len(account.sent):
                account.add(self._random.randint(1, 1 if account.size > 1000 else 20))
            # In two requests, of which the first repeats some that are stored.
            start = max(account.acked - self._random.randint(0, 1), 0)
            middle = self._random.randint(start, len(account.sent))
            for id, (seq, stop) in enumerate([(start, middle), (middle, None)]):
                chunks = account.sent[seq:stop]
                await wire.send(
                    "produce", stream=account.name, incarnation=1, seq=seq, chunks=chunks, id=id
                )
            for _ in range(2):
                reply = await wire.receive()
                if reply["op"] == "ack":
                    account.acked = max(account.acked, reply["seq"])
                else:
                    account.refusals.append(reply)
                if reply.get("seq", account.acked) < account.acked:
                    raise Lost(f"{account.name}: {account.acked} were acked, and now {reply}")

    async def _finish_streams(self, wire, _):
        while True:
            name = f"short/{next(_serial)}"
            if epoch := (await wire.ask("open", stream=name, key="k")).get("epoch"):
                await wire.ask("produce", stream=name, incarnation=1, seq=0, chunks=["x"])
                ended = await wire.ask("end", stream=name, incarnation=1, seq=1, status="failed")
                saved = await wire.ask("checkpoint", stream=name, cursor="c", offset=1, epoch=epoch)
                if (ended["op"], saved["op"]) == ("finished", "checkpointed"):
                    self._finished.append((name, epoch))

    async def _check_finished(self):
        async with self._wire() as wire:
            while self._finished:
                name, epoch = self._finished.pop()
                await wire.send("subscribe", stream=name, cursor="c", id=1)
                while "id" not in (found := await wire.receive()):
                    pass
                if (found["epoch"], found["status"], found["offset"]) != (epoch, "failed", 1):
                    raise Lost(f"{name}: its ending and cursor were confirmed, and now {found}")

    async def _view(self, wire, account):
        await wire.send("subscribe", stream=account.name, from_=account.delivered, credit=_ALL)
        while True:
            message = await wire.receive()
            if self._coming_back and message.get("code") == "unavailable":
                return
            assert message.get("op") != "error", message
            if message.get("gap") and account.delivered:
                raise Lost(f"{account.name}: a gap at {account.delivered}")
            if "chunks" in message:
                start, stop = account.delivered, account.delivered + len(message["chunks"])
                if (message["offset"], message["chunks"]) != (start, account.sent[start:stop]):
                    raise Lost(f"{account.name}: the wrong chunks were delivered at {start}")
                account.delivered = stop

    async def check(self, everything=False):
        """Read what was stored since the last check, while there is no load."""
        for account in self.accounts:
            start = 0 if everything else account.checked
            async with self._wire() as wire:
                reply = await wire.ask("subscribe", stream=account.name, from_=start, credit=_ALL)
                stored = reply["nextOffset"]
                for what in ("acked", "delivered", "checked"):
                    if stored < (count := getattr(account, what)):
                        raise Lost(f"{account.name}: {count} were {what}, but {stored} are stored")
                if await wire.chunks(stored - start, start) != account.sent[start:stored]:
                    raise Lost(f"{account.name}: what is stored is doubled, changed or reordered")
            account.checked = stored
            if stored < len(account.sent):
                del account.sent[stored:]
                account.add(1)
        await self._check_finished()
