"""The end of a lease, which for some kinds is the end of more."""

from trilane_protocol import commands
from trilane_protocol.commands import CLAIM_PREFIX, TASK_PREFIX
from trilane_protocol.fields import Payload
from trilane_store.model import Record
from trilane_store.view import View

from . import inboxes, leases
from .leases import LEASES, Lease
from .runs import claims


async def end(
    view: View, name: str, lease: Lease, error: str | None = None, untouched: bool = False
) -> None:
    if name.startswith(CLAIM_PREFIX):
        lease.handed = [] if untouched else lease.handed
        unfinished = untouched and lease.interrupted
        await inboxes.end_claim(view, name.removeprefix(CLAIM_PREFIX), lease, error, unfinished)
    elif name.startswith(TASK_PREFIX):
        await claims.end_lease(view, name, error, untouched)
    else:
        LEASES.put(view, name, Lease(lease.generation))


async def release(view: View, request: commands.Release) -> Payload:
    lease = await leases.held(view, request.lease, request.token)
    await end(view, request.lease, lease, request.error, request.untouched)
    return {"lease": request.lease}


async def lapse(view: View, record: Record) -> None:
    await end(view, record.id, LEASES.value(record), "its worker's claim lapsed")
