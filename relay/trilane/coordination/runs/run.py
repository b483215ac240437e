"""A run within one procedure: each change to a task, and all that follows from it."""

from typing import Final, Self

from trilane_protocol import graphs
from trilane_protocol.fields import Payload
from trilane_protocol.states import FINISHED, TASK_MOVES, RunStatus, TaskStatus
from trilane_store.view import View

from . import events, state
from .queue import Entry, Queue
from .state import DEFINITIONS, DEPENDENTS, RUNS, STEPS, TASKS, UNDOS, RunState, TaskState, key

#: About how many tasks one procedure deals with. The rest is left to later steps.
STEP: Final = 200
_READ: Final = 16


class Run:
    def __init__(self, view: View, name: str, stored: RunState) -> None:
        self.view = view
        self.name = name
        self.state = stored
        self.queue = Queue(view, name, stored)
        #: Tasks that have finished, whose dependents are to be told.
        self.finished: list[str] = []
        self._tasks: dict[str, TaskState] = {}
        self._events: list[Payload] = []

    @classmethod
    async def load(cls, view: View, name: str) -> Self:
        return cls(view, name, await state.run_state(view, name))

    async def task(self, id: str) -> TaskState:
        """Changes to it are saved with the run."""
        if id not in self._tasks:
            self._tasks[id] = await state.task_state(self.view, self.name, id)
        return self._tasks[id]

    def announce(self, **more: object) -> None:
        """The run's own state has changed."""
        self._events.append({"at": self.view.now, "run": shown_status(self.state), **more})
        self.queue.wake_workers()

    def add(self, task: graphs.Task, text: bytes, number: int, needs: int, blocked: bool) -> None:
        queue = state.COMMANDS if task.command else state.INPUTS
        rank = f"{queue}{graphs.MAX_PRIORITY - task.priority:010}{number:09}"
        self.view.put(DEFINITIONS, key(self.name, task.id), text)
        self._tasks[task.id] = TaskState(rank, needs=needs, has_undo=bool(task.undo))
        if queue not in self.state.queues:
            self.state.queues.append(queue)
        self._count(task.id, TaskStatus.PENDING, 1)
        if blocked or not needs:
            self.move(task.id, TaskStatus.BLOCKED if blocked else TaskStatus.READY)
        else:
            self._events.append({"at": self.view.now, "task": task.id, "status": "pending"})

    def _count(self, id: str, status: TaskStatus, change: int) -> None:
        if not id.endswith(graphs.UNDO) and (count := self.state.counts.pop(status, 0) + change):
            self.state.counts[status] = count

    def move(self, id: str, status: TaskStatus, **more: object) -> None:
        """A task that has been loaded. ``more`` goes into the event."""
        run, task = self.state, self._tasks[id]
        waits = status in (TaskStatus.READY, TaskStatus.DELAYED)
        if waits and (run.status is RunStatus.CANCELLING or run.keeps):
            status = TaskStatus.CANCELLED
        assert status in TASK_MOVES[task.status], (task.status, status)
        self._count(id, task.status, -1)
        self._count(id, status, 1)
        task.status = status
        self._events.append({"at": self.view.now, "task": id, "status": status, **more})
        if status is TaskStatus.READY:
            self.queue.add(Entry(task.rank, id))
        elif status in FINISHED:
            run.undoing = None
            if task.needed:
                self.finished.append(id)
            if status is TaskStatus.SUCCEEDED and task.has_undo:
                run.successes += 1
                UNDOS.put(self.view, key(self.name, f"{10**12 - run.successes:012}"), id)

    async def _tell_dependents(self) -> None:
        view = self.view
        while self.finished and view.work < STEP:
            id = self.finished[-1]
            succeeded = (await self.task(id)).status is TaskStatus.SUCCEEDED
            records = await view.records(DEPENDENTS.name, key(self.name, id, ""), "", _READ)
            if len(records) < _READ:
                self.finished.pop()
            for record in records:
                if view.work >= STEP:
                    self.finished.append(id)
                    break
                DEPENDENTS.delete(view, record.id)
                for other, strict in DEPENDENTS.value(record):
                    view.work += 1
                    (task := await self.task(other)).needs -= 1
                    if task.status is TaskStatus.PENDING and strict and not succeeded:
                        self.move(other, TaskStatus.BLOCKED, because=id)
                    elif task.status is TaskStatus.PENDING and not task.needs:
                        self.move(other, TaskStatus.READY)
        for id in set(self.finished):
            view.put(state.UNTOLD, key(self.name, id), b"")
            self.state.untold += 1

    async def _conclude(self) -> None:
        run = self.state
        if run.ended_at or run.undoing or not FINISHED.issuperset(run.counts):
            return
        if run.status is RunStatus.CANCELLING:
            run.verdict = RunStatus.CANCELLED
        elif run.status is RunStatus.RUNNING:
            failed = TaskStatus.FAILED in run.counts
            run.verdict = RunStatus.FAILED if failed else RunStatus.SUCCEEDED
        if run.verdict is RunStatus.SUCCEEDED or run.keeps or not await self._undo_next():
            run.status, run.ended_at, run.paused = run.verdict or run.status, self.view.now, False
            self.view.put(state.ENDS, self.name, b"")
            self.announce()

    async def _undo_next(self) -> bool:
        for record in await self.view.records(UNDOS.name, key(self.name), "", 1):
            UNDOS.delete(self.view, record.id)
            if self.state.status is not RunStatus.UNDOING:
                self.state.status = RunStatus.UNDOING
                self.announce()
            done = await state.definition(self.view, self.name, UNDOS.value(record))
            undo = graphs.Task(done.id + graphs.UNDO, done.undo, done.input)
            undo.retry, undo.repeatable = done.retry, done.repeatable
            self.add(undo, graphs.encode(undo), 0, 0, False)
            self.state.undoing = undo.id
        return self.state.undoing is not None

    async def save(self) -> None:
        view, run = self.view, self.state
        if run.status is RunStatus.RUNNING:
            await self._tell_dependents()
        if run.is_busy:
            view.put(STEPS, self.name, b"", view.now)
        else:
            await self._conclude()
        for id, task in self._tasks.items():
            TASKS.put(view, key(self.name, id), task)
        await self.queue.save()
        RUNS.put(view, self.name, run)
        if self._events:
            await events.record(view, self.name, self._events, run.status)


def shown_status(run: RunState) -> RunStatus:
    return RunStatus.PAUSED if run.paused else run.status


def describe(name: str, run: RunState) -> Payload:
    return {
        "run": name,
        "status": shown_status(run),
        "total": run.total,
        "counts": {str(status): count for status, count in run.counts.items()},
        "submittedAt": run.submitted_at,
        "submittedBy": run.submitted_by,
        "endedAt": run.ended_at,
    }
