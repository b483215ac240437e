"""What is stored of a run."""

from collections.abc import AsyncIterator
from typing import Final

from msgspec import Struct

from trilane_protocol import graphs
from trilane_protocol.commands import TASK_PREFIX
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.states import RunStatus, TaskStatus
from trilane_store.reader import Reader

from ..leases import LEASES, Lease
from ..tables import Table


class RunState(Struct):
    submitted_at: int
    submitted_by: str
    status: RunStatus = RunStatus.RUNNING
    paused: bool = False
    #: How it will end once its tasks are undone.
    verdict: RunStatus | None = None
    ended_at: int | None = None
    #: Of its tasks: all, those that are set up by status, and those that have succeeded so far.
    total: int = 0
    counts: dict[TaskStatus, int] = {}
    successes: int = 0
    #: The queues that its tasks have been in.
    queues: list[str] = []
    #: How many records its places are in.
    shards: int = 1
    #: Work that is done a step at a time: parts that are not set up, finished tasks whose
    #: dependents are not all told, and in a cancel the last task that it has reached.
    parts: int = 0
    untold: int = 0
    swept: str | None = None
    #: The undo that is under way, and whether a cancel has asked for no more of them.
    undoing: str | None = None
    keeps: bool = False

    @property
    def is_busy(self) -> bool:
        stepping = self.swept is not None or self.status is RunStatus.DELETING
        return bool(self.parts or self.untold) or stepping


class Attempt(Struct, omit_defaults=True):
    number: int
    #: The hash of its worker's token.
    token: bytes
    started_at: int
    identity: str
    holder: str | None
    #: Of its output stream, and the generation of its lease.
    incarnation: int
    #: ``succeeded`` or ``failed`` if its worker said so, or else ``lost``.
    outcome: str = "running"
    ended_at: int | None = None
    exit_code: int | None = None
    #: JSON, both.
    error: bytes = b"null"
    artifacts: bytes = b"{}"
    #: If it was in doubt: as what and by whom it was settled.
    settled: tuple[str, str] | None = None


class TaskState(Struct, omit_defaults=True):
    #: Its queue, and then what sorts it there.
    rank: str
    status: TaskStatus = TaskStatus.PENDING
    #: How many of the tasks that it needs have yet to finish, and whether any needs it.
    needs: int = 0
    needed: bool = False
    has_undo: bool = False
    #: The latest. Earlier ones are in ``ATTEMPTS``.
    attempt: Attempt | None = None
    incarnation: int = 0


#: The queues of the tasks that have a command, and of the others.
COMMANDS, INPUTS = "c", "i"

RUNS: Final = Table("runs", RunState)
#: By run alone too: one that is busy.
STEPS: Final = "run-steps"
#: And one that is over. It is for waiting on, since the run's own record changes with every task.
ENDS: Final = "run-ends"
#: In order, tasks that are submitted and not set up, each with its number.
PARTS: Final = Table("run-parts", list[tuple[int, bytes]])
#: By task: its definition, as ``graphs`` has it, and its state.
DEFINITIONS: Final = "task-definitions"
TASKS: Final = Table("tasks", TaskState)
#: By task and number.
ATTEMPTS: Final = Table("task-attempts", Attempt)
#: By task and a number, some that need it, each with whether it must succeed.
DEPENDENTS: Final = Table("task-dependents", list[tuple[str, bool]])
#: By task, a mark for one that has finished and has dependents left.
UNTOLD: Final = "tasks-untold"
#: By task, due when it may be tried again.
DELAYS: Final = "task-delays"
#: The tasks that have something to undo, the last to succeed first.
UNDOS: Final = Table("task-undos", str)


def key(run: str, *parts: str) -> str:
    return "\n".join([run, *(parts or [""])])


async def run_state(reader: Reader, run: str) -> RunState:
    if (state := await RUNS.get(reader, run)) is None or state.status is RunStatus.DELETING:
        raise Refusal(Code.NOT_FOUND, f"there is no run {run!r}")
    return state


async def task_state(reader: Reader, run: str, id: str) -> TaskState:
    if (state := await TASKS.get(reader, key(run, id))) is None:
        raise Refusal(Code.NOT_FOUND, f"run {run!r} has no task {id!r}")
    return state


async def definition(reader: Reader, run: str, id: str) -> graphs.Task:
    record = await reader.record(DEFINITIONS, key(run, id))
    assert record, "a task's definition is stored with its state"
    return graphs.decode(record.value)


def lease_name(run: str, id: str) -> str:
    return f"{TASK_PREFIX}{run}/{id}"


async def leases_of(reader: Reader, run: str) -> AsyncIterator[tuple[str, Lease]]:
    """By task. Only those that are running have one."""
    prefix = lease_name(run, "")
    async for record in reader.scan(LEASES.name, prefix):
        if "/" not in (id := record.id.removeprefix(prefix)):
            yield id, LEASES.value(record)
