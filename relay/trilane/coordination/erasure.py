"""Erasure: it is logged and noted as a job in one commit, and then carried out until it is done."""

import asyncio
import logging
from functools import partial
from typing import Final

from msgspec import Struct

from trilane_protocol import admin
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.states import Status
from trilane_store import blobs
from trilane_store.committer import Committer
from trilane_store.errors import Damaged
from trilane_store.interface import Store
from trilane_store.model import Record
from trilane_store.operations import Procedure
from trilane_store.view import View

from . import forks
from .background import persistently
from .commits import write_line
from .tables import Table, after_a_week
from .waiting import Later

log = logging.getLogger(__name__)

LOG: Final = "$erasures"


class Job(Struct):
    #: What was asked, which a request with the same key must ask too.
    asked: tuple[str | None, str | None, int | None, int | None]
    stream_id: int = 0
    start: int = 0
    stop: int = 0
    upload: str | None = None
    #: There was no such stream. The files are scrubbed anyway, in case it was deleted.
    absent: bool = False
    #: If it is a fork, the sources that some of those chunks are stored under.
    kept_in: tuple[str, ...] = ()


PENDING: Final = Table("erasures-pending", Job)
DONE: Final = Table("erasures-done", Job)


def check_not_the_log(name: str | None) -> None:
    if name == LOG:
        raise Refusal(Code.FORBIDDEN, f"nothing is ever taken out of {LOG}")


async def _begin(view: View, request: admin.Erase, job: Job, identity: str) -> None:
    entry: Payload = {"at": view.now, "identity": identity, "reason": request.reason}
    if request.sha256:
        job.upload = await blobs.remove(view, request.sha256)
        entry["sha256"] = request.sha256
    else:
        check_not_the_log(request.stream)
        stream = await view.stream(request.stream or "")
        job.absent = stream.status is Status.ABSENT and not stream.is_remnant
        job.stream_id, job.start, job.stop = stream.id, request.start or 0, stream.stored_end
        if job.start and job.start >= job.stop and not job.absent:
            raise Refusal(Code.INVALID, f"the stream has no offset {job.start}")
        if request.to is not None:
            job.stop = min(job.stop, request.to + 1)
        job.kept_in = tuple(await forks.holders(view, stream, job.start, job.stop))
        entry["stream"] = stream.name
        if job.absent:
            entry["absent"] = True
        elif job.start < job.stop:
            entry |= {"from": job.start, "to": job.stop - 1}
    await write_line(view, LOG, entry)


async def erase(view: View, request: admin.Erase, identity: str) -> Payload | Later:
    id = f"{identity}\n{request.key}"
    asked = request.stream, request.sha256, request.start, request.to
    done = await DONE.get(view, id)
    if (job := done or await PENDING.get(view, id)) is None:
        await _begin(view, request, job := Job(asked), identity)
        PENDING.put(view, id, job)
    elif job.asked != asked:
        raise Refusal(Code.CONFLICT, "this key was used for another erasure")
    if done and job.absent:
        raise Refusal(
            Code.NOT_FOUND, "there is no such stream, and what was left of it has been erased"
        )
    count = max(job.stop - job.start, 0)
    reply = {"offset": job.start, "count": count, "keptIn": job.kept_in, "done": bool(done)}
    return reply if done else Later(reply, DONE.name, id, exactly=True)


class Eraser:
    def __init__(self, store: Store, committer: Committer) -> None:
        self.asked = asyncio.Event()
        self._store = store
        self._committer = committer

    async def run(self) -> None:
        while True:
            self.asked.clear()
            if not await persistently(self._round):
                await self.asked.wait()

    async def _round(self) -> bool:
        pending = []
        for record in await self._store.records(PENDING.name, "", "", 200):
            try:
                await self._remove(PENDING.value(record))
            except Damaged as error:
                log.error("an erasure cannot be finished before a salvage: %s", error)
            else:
                pending.append(record)
        if not pending:
            return False
        await self._store.scrub()
        await self._committer.perform(Procedure(partial(_finish, pending=pending)))
        return True

    async def _remove(self, job: Job) -> None:
        async def expire(view: View) -> bool:
            if upload := await view.record(blobs.UPLOADS, job.upload or ""):
                await blobs.expire(view, upload)
            return upload is not None

        while job.upload and await self._committer.perform(Procedure(expire)):
            pass
        # A fork that is made from now on has nothing of it, so forks are listed afterwards.
        due = [(job.asked[0] or "", job.stream_id, job.stop)] if job.start < job.stop else []
        while due:
            name, id, stop = due.pop()
            start, step = job.start, partial(self._store.erase, name, id)
            while start < stop:
                start = await self._committer.in_between(partial(step, start, stop))
            async for fork in forks.of(self._store, id):
                if job.start < fork.reach:
                    due.append((fork.name, fork.id, min(stop, fork.reach)))


async def _finish(view: View, pending: list[Record]) -> None:
    for record in pending:
        PENDING.delete(view, record.id)
        view.put(DONE.name, record.id, record.value, after_a_week(view.now))
