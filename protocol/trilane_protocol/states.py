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


class Right(StrEnum):
    """What a token allows under its prefixes. ``admin`` includes the others."""

    READ = "read"
    PRODUCE = "produce"
    STEER = "steer"
    ADMIN = "admin"
