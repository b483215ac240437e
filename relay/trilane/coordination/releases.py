"""The end of a lease, which for some kinds is the end of more."""

from trilane_protocol import commands
from trilane_protocol.commands import CLAIM_PREFIX
from trilane_protocol.fields import Payload
from trilane_store.model import Record
from trilane_store.view import View

from . import inboxes, leases
from .leases import LEASES, Lease


async def end(
    view: View, name: str, lease: Lease, error: str | None = None, unfinished: bool = False
) -> None:
    if name.startswith(CLAIM_PREFIX):
        await inboxes.end_claim(view, name.removeprefix(CLAIM_PREFIX), lease, error, unfinished)
    else:
        LEASES.put(view, name, Lease(lease.generation))


async def release(view: View, request: commands.Release) -> Payload:
    lease = await leases.held(view, request.lease, request.token)
    if request.untouched:
        lease.handed = []
    await end(view, request.lease, lease, request.error, request.untouched and lease.interrupted)
    return {"lease": request.lease}


async def lapse(view: View, record: Record) -> None:
    await end(view, record.id, LEASES.value(record), "its worker's claim lapsed")
