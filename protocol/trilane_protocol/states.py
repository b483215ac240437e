"""The states that a stream can be in."""

from enum import StrEnum
from typing import Final


class Status(StrEnum):
    ABSENT = "absent"
    OPEN = "open"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ABANDONED = "abandoned"


class Lifecycle(StrEnum):
    LONG_LIVED = "long-lived"
    EPHEMERAL = "ephemeral"


#: The endings that a producer may declare.
PRODUCER_ENDINGS: Final = (Status.COMPLETED, Status.FAILED, Status.CANCELLED)
ENDINGS: Final = frozenset({*PRODUCER_ENDINGS, Status.ABANDONED})

DEFAULT_CONTENT_TYPE: Final = "text/plain"


class MessageState(StrEnum):
    QUEUED = "queued"
    #: Waiting to be tried again.
    DELAYED = "delayed"
    #: Set aside: it has no attempts left, or it may have been half done and is not safe to repeat.
    POISONED = "poisoned"
    IN_DOUBT = "in-doubt"
    ACKED = "acked"


class DecisionStatus(StrEnum):
    """Any but the first is final, and says how the outcome came about."""

    PENDING = "pending"
    ANSWERED = "answered"
    #: Its deadline has passed, with or without a default.
    DEFAULTED = "defaulted"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class RunStatus(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    CANCELLING = "cancelling"
    UNDOING = "undoing"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    #: Never shown.
    DELETING = "deleting"


class TaskStatus(StrEnum):
    #: Some that it needs have yet to finish.
    PENDING = "pending"
    READY = "ready"
    RUNNING = "running"
    #: Waiting to be tried again.
    DELAYED = "delayed"
    #: It may have been half done, and is not safe to repeat.
    IN_DOUBT = "in-doubt"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    #: One that had to succeed first has not.
    BLOCKED = "blocked"
    CANCELLED = "cancelled"


#: By a task's status, those that can follow it.
TASK_MOVES: Final = {
    TaskStatus(before): frozenset(map(TaskStatus, after.split()))
    for before, after in {
        "pending": "ready blocked cancelled",
        "ready": "running cancelled",
        "running": "succeeded failed ready delayed in-doubt cancelled",
        "delayed": "ready cancelled",
        "in-doubt": "succeeded failed ready cancelled",
    }.items()
}
FINISHED: Final = frozenset(TaskStatus).difference(TASK_MOVES)


class Right(StrEnum):
    """What a token allows under its prefixes. ``admin`` includes the others."""

    READ = "read"
    PRODUCE = "produce"
    STEER = "steer"
    ASK = "ask"
    ANSWER = "answer"
    SUBMIT = "submit"
    ADMIN = "admin"
