"""Workers that claim messages and ack them: inboxes, beside Redis's consumer groups.

Each worker has a connection, and sends the ack of what it has together with its next claim.
"""

import asyncio
import secrets
import statistics
import time
from collections.abc import Sequence

import hiredis

from trilane import Commit, connect
from trilane_protocol.limits import MAX_STEPS

from .meter import Figures, Meter
from .sockets import BenchError, Connection
from .systems.redis import array
from .systems.system import System
from .systems.trilane import Socket, Trilane, request

_WORKERS = 16
_INBOXES = 64


class _InboxWorker(Socket):
    def __init__(self, system: Trilane, prefix: str, limit: int, taken: list[str]) -> None:
        super().__init__(system)
        self.done = asyncio.get_running_loop().create_future()
        self._token = secrets.token_hex(16)
        self._claim = request("claim", prefix=prefix, token=self._token, limit=limit)
        self._taken = taken

    def start(self) -> None:
        self.write(self._claim)

    def reply(self, message: dict) -> None:
        if message["op"] != "claimed":
            return
        if "lease" not in message:
            self.done.set_result(None)
            return
        self._taken += [one["body"] for one in message["messages"]]
        steps = [
            {"do": "ack", "inbox": m["inbox"], "number": m["number"]} for m in message["messages"]
        ]
        guard = {key: message[key] for key in ("lease", "generation")}
        guard |= {"token": self._token, "release": True}
        self.write(request("commit", steps=steps, leases=[guard]) + self._claim)


class _GroupWorker(Connection):
    def __init__(self, system: System, limit: int, taken: list[str]) -> None:
        super().__init__(system.failed)
        self.ready.set_result(None)
        self.done = asyncio.get_running_loop().create_future()
        self._reader = hiredis.Reader()
        words = f"XREADGROUP GROUP g w{id(self)} COUNT {limit} STREAMS jobs >"
        self._claim = array(*words.encode().split())
        self._taken = taken

    def start(self) -> None:
        self.write(self._claim)

    def parse(self, data: bytes) -> int:
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            if isinstance(reply, Exception):
                raise BenchError(f"Redis refused a command: {reply}")
            if reply is None:
                self.done.set_result(None)
            elif isinstance(reply, list):
                ((_, entries),) = reply
                self._taken += [fields[1].decode() for _, fields in entries]
                self.write(array(b"XACK", b"jobs", b"g", *(id for id, _ in entries)) + self._claim)
        return len(data)


async def _send(system: Trilane, messages: Sequence[tuple[str, str]]) -> None:
    async with connect(system.url, token=system.token) as relay:
        for start in range(0, len(messages), MAX_STEPS):
            commit = Commit()
            for inbox, body in messages[start : start + MAX_STEPS]:
                commit.send(inbox, body)
            await relay.commit(commit)


async def _drain(workers: Sequence[_InboxWorker | _GroupWorker]) -> None:
    for worker in workers:
        worker.start()
    await asyncio.gather(*(worker.done for worker in workers))


async def _inbox_workers(system: Trilane, prefix: str, limit: int, taken: list[str], count: int):
    workers = [_InboxWorker(system, prefix, limit, taken) for _ in range(count)]
    return [await system.connect(worker, system.address.uri) for worker in workers]


async def claim_and_ack(system: System, scale: float, count: int, limit: int) -> Figures:
    bodies, taken = [f"job {n} ".ljust(100, ".") for n in range(int(count * scale))], []
    if isinstance(system, Trilane):
        await _send(system, [(f"jobs/{n % _INBOXES}", body) for n, body in enumerate(bodies)])
        workers = await _inbox_workers(system, "jobs/", limit, taken, _WORKERS)
    else:
        stored, producer = asyncio.Event(), await system.producer(["jobs"])
        producer.acked = stored.set
        producer.write(producer.encode(0, 0, bodies))
        await stored.wait()
        url = f"redis://127.0.0.1:{system.port}"
        workers = [
            await system.connect(_GroupWorker(system, limit, taken), url) for _ in range(_WORKERS)
        ]
        await system.connect(_Creator(system.failed), url)
    with Meter(system) as meter:
        await _drain(workers)
    if sorted(taken) != sorted(bodies):
        raise BenchError("a message was not worked on exactly once")
    return {"rate": len(bodies) / meter.seconds} | meter.loads()


class _Creator(Connection):
    def connection_made(self, transport) -> None:
        super().connection_made(transport)
        self.write(array(b"XGROUP", b"CREATE", b"jobs", b"g", b"0"))

    def parse(self, data: bytes) -> int:
        self.ready.set_result(None)
        return len(data)


async def _claim_time(system: Trilane, rounds: int) -> float:
    """Of a lone claim through the Python client, in milliseconds."""
    times = []
    async with connect(system.url, token=system.token) as relay:
        for number in range(rounds):
            await relay.inboxes.send(f"jobs/{number % 100}", "job")
            started = time.perf_counter()
            claim = await relay.inboxes.claim("jobs/")
            times.append(time.perf_counter() - started)
            await claim.commit(Commit().ack(claim.messages[0]), release=True)
    return 1000 * statistics.median(times)


async def idle_inboxes(system: Trilane, scale: float) -> Figures:
    count, rounds = int(100_000 * scale), max(int(2000 * scale), 10)
    few = await _claim_time(system, rounds)
    await _send(system, [(f"jobs/{number}", "job") for number in range(count)])
    await _drain(await _inbox_workers(system, "jobs/", 1, [], _WORKERS))
    idle = await _claim_time(system, rounds)
    await _send(system, [(f"other/{number}", "job") for number in range(count)])
    return {
        "claim": idle,
        "idle_ratio": idle / few,
        "other_ratio": await _claim_time(system, rounds) / few,
    }
