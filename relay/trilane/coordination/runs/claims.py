"""An attempt at a task: claiming it, and each way in which it can end."""

from typing import Final

from trilane_protocol import conflicts, graphs, jsontext, tasks
from trilane_protocol.commands import TASK_PREFIX
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.states import RunStatus, TaskStatus
from trilane_store.model import Record
from trilane_store.view import View

from .. import leases
from ..leases import LEASES, Lease
from ..tables import milliseconds
from ..waiting import Later
from . import state
from .queue import READY
from .run import Run, shown_status
from .state import ATTEMPTS, DELAYS, Attempt, key, lease_name

_QUEUES: Final = {None: "", "commands": state.COMMANDS, "inputs": state.INPUTS}
_MARKS: Final = "marks"
_MARKS_PER_COMMIT: Final = 2000
#: Setting a task aside counts as this many.
_SETTING_ASIDE: Final = 30
_SETTLED_AS: Final = {
    "succeeded": TaskStatus.SUCCEEDED,
    "failed": TaskStatus.FAILED,
    "retry": TaskStatus.READY,
}


def _attempt_key(run: str, id: str, number: int) -> str:
    return key(run, id, f"{number:09}")


def _granted(run: Run, task: graphs.Task, attempt: Attempt, lease: Lease) -> Payload:
    leases.renew(run.view, name := lease_name(run.name, task.id), lease)
    task.after = task.after_any = []
    found = {
        "run": run.name,
        "attempt": attempt.number,
        "task": jsontext.loads(graphs.encode(task)),
    }
    return found | leases.describe(name, lease)


async def _begin(run: Run, task: graphs.Task, request: tasks.ClaimTask, identity: str) -> Payload:
    view, stored = run.view, await run.task(task.id)
    if last := stored.attempt:
        ATTEMPTS.put(view, _attempt_key(run.name, task.id, last.number), last)
    # So that its output fences that of every earlier attempt, whichever of them opens it last.
    output = await view.stream(f"{run.name}/{task.id}")
    before = Lease(max(stored.incarnation, output.incarnation))
    lease = leases.successor(before, request.token, request.holder, request.ttl)
    number, stored.incarnation = last.number + 1 if last else 1, lease.generation
    attempt = Attempt(number, lease.token, view.now, identity, request.holder, lease.generation)
    stored.attempt = attempt
    run.move(task.id, TaskStatus.RUNNING, attempt=number, holder=request.holder)
    return _granted(run, task, attempt, lease)


async def _granted_before(run: Run, request: tasks.ClaimTask) -> Payload | None:
    async for id, lease in state.leases_of(run.view, run.name):
        if lease.is_held_with(request.token, run.view.now) and (
            last := (await run.task(id)).attempt
        ):
            return _granted(run, await state.definition(run.view, run.name, id), last, lease)
    return None


def _is_full(view: View) -> bool:
    """Whether this commit has gone through so many marks that more must wait for the next."""
    return view.tallies[_MARKS] >= _MARKS_PER_COMMIT


async def claim(view: View, request: tasks.ClaimTask, identity: str) -> Payload | Later:
    run = await Run.load(view, request.run)
    if request.again and (granted := await _granted_before(run, request)):
        return granted
    nothing = {"run": run.name, "status": shown_status(run.state)}
    if run.state.ended_at:
        return nothing
    only, forward = _QUEUES[request.only], run.state.status is RunStatus.RUNNING
    queues = [queue for queue in run.state.queues if only in ("", queue)]
    if run.state.paused or run.state.status is RunStatus.CANCELLING:
        queues = []
    while not _is_full(view) and (entry := await run.queue.first(queues)):
        task = await state.definition(view, run.name, entry.task)
        marks = conflicts.marks(task) if forward else []
        view.tallies[_MARKS] += len(marks)
        if await run.queue.take(entry, marks):
            granted = await _begin(run, task, request, identity)
            await run.save()
            return granted
        view.tallies[_MARKS] += _SETTING_ASIDE
    if view.written:
        await run.save()
    return Later(nothing, READY.name, key(run.name, only), again=_is_full(view))


async def _let_go(run: Run, task: graphs.Task) -> Attempt:
    attempt = (await run.task(task.id)).attempt
    assert attempt, "a task that has a lease has an attempt"
    LEASES.delete(run.view, lease_name(run.name, task.id))
    if run.state.status is RunStatus.RUNNING:
        await run.queue.give_up(marks := conflicts.marks(task))
        run.view.tallies[_MARKS] += len(marks)
    attempt.ended_at = run.view.now
    return attempt


def _after_failure(run: Run, task: graphs.Task, attempt: Attempt, again: bool) -> TaskStatus:
    retry = task.retry or graphs.DEFAULT_RETRY
    if run.state.status is RunStatus.CANCELLING:
        return TaskStatus.CANCELLED
    if not again or attempt.number >= retry.attempts:
        return TaskStatus.FAILED
    delay = min(retry.delay * 2 ** min(attempt.number - 1, 60), retry.max_delay)
    if attempt.outcome == "lost" or not delay:
        return TaskStatus.READY
    run.view.put(DELAYS, key(run.name, task.id), b"", run.view.now + milliseconds(delay))
    return TaskStatus.DELAYED


async def _is_repeat(run: Run, request: tasks.FinishTask) -> bool:
    attempt = (await run.task(request.task)).attempt
    if attempt and attempt.number != request.attempt:
        attempt = await ATTEMPTS.get(
            run.view, _attempt_key(run.name, request.task, request.attempt)
        )
    outcome = "succeeded" if request.error is None else "failed"
    if attempt is None or attempt.outcome != outcome:
        return False
    return attempt.token == leases.hashed(request.token)


async def finish(view: View, request: tasks.FinishTask) -> Payload | Later:
    if _is_full(view):
        return Later({}, READY.name, "", again=True)
    run, id = await Run.load(view, request.run), request.task
    if not await _is_repeat(run, request):
        await leases.held(view, lease_name(run.name, id), request.token)
        attempt = await _let_go(run, task := await state.definition(view, run.name, id))
        if attempt.number != request.attempt:
            raise Refusal(Code.FENCED, f"attempt {request.attempt} of task {id!r} is over")
        attempt.outcome = "succeeded" if request.error is None else "failed"
        attempt.exit_code, attempt.error = request.exit_code, jsontext.canonical(request.error)
        attempt.artifacts = jsontext.canonical(request.artifacts or {})
        status = TaskStatus.SUCCEEDED
        if request.error is not None:
            status = _after_failure(run, task, attempt, request.retry and task.repeatable)
        told = {"attempt": attempt.number, "exitCode": request.exit_code, "error": request.error}
        run.move(id, status, **{name: value for name, value in told.items() if value is not None})
        await run.save()
    return {"run": run.name, "task": id, "status": (await run.task(id)).status}


async def end_lease(view: View, name: str, error: str | None, untouched: bool) -> None:
    """Without a result, so nobody knows how far its worker got, unless it had not begun."""
    run_name, _, id = name.removeprefix(TASK_PREFIX).rpartition("/")
    run = await Run.load(view, run_name)
    attempt = await _let_go(run, task := await state.definition(view, run_name, id))
    if untouched:
        earlier = _attempt_key(run_name, id, attempt.number - 1)
        (await run.task(id)).attempt = await ATTEMPTS.get(view, earlier)
        ATTEMPTS.delete(view, earlier)
        run.move(id, TaskStatus.READY)
    else:
        error = error or "its worker gave no result"
        attempt.outcome, attempt.error = "lost", jsontext.canonical(error)
        status = (
            _after_failure(run, task, attempt, True) if task.repeatable else TaskStatus.IN_DOUBT
        )
        run.move(id, status, attempt=attempt.number, error=error)
    await run.save()


async def end_delay(view: View, record: Record) -> None:
    view.delete(DELAYS, record.id)
    name, _, id = record.id.partition("\n")
    run = await Run.load(view, name)
    if (await run.task(id)).status is TaskStatus.DELAYED:
        run.move(id, TaskStatus.READY)
        await run.save()


async def await_stop(view: View, request: tasks.AwaitStop) -> Payload | Later:
    lease = await leases.held(view, name := lease_name(request.run, request.task), request.token)
    if lease.until:
        return {"grace": (lease.until - view.now) / 1000}
    return Later({}, LEASES.name, name, exactly=True)


async def settle(view: View, request: tasks.SettleTask, identity: str) -> Payload:
    run, id = await Run.load(view, request.run), request.task
    task, how = await run.task(id), (request.outcome, identity)
    if not (attempt := task.attempt) or attempt.number != request.attempt:
        attempt = await ATTEMPTS.get(view, _attempt_key(run.name, id, request.attempt))
    if attempt and attempt is task.attempt and task.status is TaskStatus.IN_DOUBT:
        attempt.settled = how
        run.move(id, _SETTLED_AS[request.outcome], by=identity)
        await run.save()
    elif not attempt or attempt.settled != how:
        which = f"attempt {request.attempt} of " if task.status is TaskStatus.IN_DOUBT else ""
        message = f"{which}task {id!r} is not in doubt: the task's status is {task.status}"
        raise Refusal(Code.CONFLICT, message)
    return {"run": run.name, "task": id, "status": task.status}
