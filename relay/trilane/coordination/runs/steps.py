"""A run's long work, a step to a commit: setting up, cancelling and deleting.

Each step leaves a record that is due if there is more, so the work goes on after a crash.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from trilane_protocol import graphs, tasks
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.states import FINISHED, RunStatus, TaskStatus
from trilane_store.model import Record
from trilane_store.view import View

from .. import deletion, leases
from ..tables import milliseconds
from ..waiting import Later
from . import state
from .places import SHARDS
from .queue import ASIDE, LINES, READY
from .run import STEP, Run, describe
from .state import DEPENDENTS, PARTS, RUNS, TASKS, UNTOLD, key

#: What only a run that goes forward needs, and what is left once it is over.
_SCHEDULE: Final = (
    READY.name,
    ASIDE.name,
    LINES.name,
    SHARDS.name,
    DEPENDENTS.name,
    UNTOLD,
    state.DELAYS,
)
_NOT_BEGUN: Final = (TaskStatus.PENDING, TaskStatus.READY, TaskStatus.DELAYED)
_HISTORY: Final = (state.UNDOS.name, state.ATTEMPTS.name, TASKS.name, state.DEFINITIONS)


async def set_up(run: Run, part: list[tuple[int, bytes]]) -> None:
    """Each task comes after those that it needs."""
    dependents: defaultdict[str, list[tuple[str, bool]]] = defaultdict(list)
    for number, text in part:
        task, needs, blocked = graphs.decode(text), 0, False
        for strict, ids in ((True, task.after), (False, task.after_any)):
            for id in ids:
                if (needed := await run.task(id)).status in FINISHED:
                    blocked |= strict and needed.status is not TaskStatus.SUCCEEDED
                else:
                    needed.needed, needs = True, needs + 1
                    dependents[id].append((task.id, strict))
        run.add(task, text, number, needs, blocked)
    for id, found in dependents.items():
        DEPENDENTS.put(run.view, key(run.name, id, f"{part[0][0]:09}"), found)


async def _wipe(view: View, run: str, collections: Iterable[str]) -> bool:
    """Say whether nothing is left."""
    for collection in collections:
        for record in (found := await view.records(collection, key(run), "", 2 * STEP)):
            view.delete(collection, record.id)
        view.work += len(found)
        if view.work >= 2 * STEP:
            return False
    return True


async def _sweep(run: Run, after: str) -> None:
    view = run.view
    if not after and not await _wipe(view, run.name, _SCHEDULE):
        return
    records = await view.records(TASKS.name, key(run.name), after, STEP)
    run.state.untold, run.state.swept = 0, records[-1].id if len(records) == STEP else None
    for record in records:
        id, status = record.id.removeprefix(key(run.name)), TASKS.value(record).status
        if status in _NOT_BEGUN:
            await run.task(id)
            run.move(id, TaskStatus.CANCELLED)


async def advance(view: View, name: str) -> bool:
    """Take a step, and say whether there are parts left to set up."""
    view.delete(state.STEPS, name)
    if (stored := await RUNS.get(view, name)) is None or not stored.is_busy:
        return False
    run = Run(view, name, stored)
    if stored.status is RunStatus.DELETING:
        if await _wipe(view, name, _SCHEDULE + _HISTORY):
            RUNS.delete(view, name)
            view.delete(state.ENDS, name)
            return False
    elif stored.parts:
        (record,) = await view.records(PARTS.name, key(name), "", 1)
        PARTS.delete(view, record.id)
        stored.parts -= 1
        await set_up(run, PARTS.value(record))
    elif stored.swept is not None:
        await _sweep(run, stored.swept)
    else:
        for record in await view.records(UNTOLD, key(name), "", STEP // 8):
            view.delete(UNTOLD, record.id)
            stored.untold -= 1
            run.finished.append(record.id.removeprefix(key(name)))
    await run.save()
    return stored.parts > 0


async def when_due(view: View, record: Record) -> None:
    await advance(view, record.id)


async def _cancel(run: Run, request: tasks.SteerRun) -> None:
    view, stored = run.view, run.state
    if stored.status is RunStatus.RUNNING:
        stored.status, stored.swept, stored.paused = RunStatus.CANCELLING, "", False
        async for task, lease in state.leases_of(view, run.name):
            lease.until = view.now + milliseconds(request.grace)
            lease.expires_at = min(lease.expires_at, lease.until)
            leases.LEASES.put(view, state.lease_name(run.name, task), lease, lease.expires_at)
    stored.keeps |= not request.undo
    if (
        stored.keeps
        and (id := stored.undoing)
        and (undo := await run.task(id)).status in _NOT_BEGUN
    ):
        run.queue.remove(undo.rank)
        view.delete(state.DELAYS, key(run.name, id))
        run.move(id, TaskStatus.CANCELLED)


async def steer(view: View, request: tasks.SteerRun, identity: str) -> Payload:
    run = await Run.load(view, request.run)
    stored, before = run.state, (run.state.status, run.state.paused)
    if stored.ended_at is None:
        if request.do == "cancel":
            await _cancel(run, request)
        else:
            stored.paused = request.do == "pause"
        if (stored.status, stored.paused) != before:
            run.announce(by=identity)
        if stored.swept == "" and not stored.parts:
            await _sweep(run, "")
        await run.save()
    return describe(run.name, stored)


async def delete(view: View, request: tasks.DeleteRun) -> Payload | Later:
    if (stored := await RUNS.get(view, name := request.run)) is None:
        return {"run": name}
    if stored.ended_at is None:
        raise Refusal(
            Code.CONFLICT, f"run {name!r} is not over; cancel it, if need be with no undo"
        )
    if stored.status is not RunStatus.DELETING:
        stored.status = RunStatus.DELETING
        RUNS.put(view, name, stored)
        if (stream := await view.stream(name)).epoch is not None:
            await deletion.delete(view, stream)
    await advance(view, name)
    return Later({"run": name}, RUNS.name, name, again=True)
