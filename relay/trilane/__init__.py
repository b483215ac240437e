"""Trilane: a relay for the live output of AI agents. This is its Python client.

::

    async with trilane.connect() as relay:
        async with relay.produce("job-42") as out:
            await out.write("hello")
        async for chunk in relay.subscribe("job-42"):
            print(chunk.offset, chunk.text)

``trilane.blocking`` is the same without ``async``.
"""

from trilane_protocol.conflicts import TaskConflict

from . import blocking
from .client.commits import Commit
from .client.decisions import Answer, Decision
from .client.errors import (
    Cancelled,
    Closed,
    Conflict,
    Fenced,
    Gap,
    NotFound,
    Refused,
    TrilaneError,
    Unauthorized,
    Undecided,
    Unreachable,
)
from .client.inboxes import Claim
from .client.leases import Lease
from .client.producer import Producer
from .client.relay import Relay, connect
from .client.runs import Attempt, Run, Submitted, TaskInfo
from .client.subscription import Chunk, Ending, Subscription
from .client.tasks import Task
from .client.tokens import mint_token
from .client.values import (
    Agent,
    Committed,
    Cursor,
    Erased,
    Input,
    LeaseInfo,
    Message,
    Receipt,
    Record,
    Sent,
    StreamInfo,
    Viewer,
    Window,
)

__all__ = [
    "Agent",
    "Answer",
    "Attempt",
    "Cancelled",
    "Chunk",
    "Claim",
    "Closed",
    "Commit",
    "Committed",
    "Conflict",
    "Cursor",
    "Decision",
    "Ending",
    "Erased",
    "Fenced",
    "Gap",
    "Input",
    "Lease",
    "LeaseInfo",
    "Message",
    "NotFound",
    "Producer",
    "Receipt",
    "Record",
    "Refused",
    "Relay",
    "Run",
    "Sent",
    "StreamInfo",
    "Submitted",
    "Subscription",
    "Task",
    "TaskConflict",
    "TaskInfo",
    "TrilaneError",
    "Unauthorized",
    "Undecided",
    "Unreachable",
    "Viewer",
    "Window",
    "blocking",
    "connect",
    "mint_token",
]
