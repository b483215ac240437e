"""A commit: steps of which all take effect or none, and its entry in the one log of them all."""

from typing import Final, get_args

from msgspec import Struct

from trilane_protocol import commands, content, jsontext, steps
from trilane_protocol.batches import pack
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.states import Status
from trilane_store import rules
from trilane_store.view import View

from . import cursors, inboxes, leases, records, releases
from .leases import Lease
from .tables import Table, after_a_week

LOG: Final = "$commits"
#: By step, its name and the fields that say what it touched. Content stays out of the log.
_NAMES: Final = ("stream", "cursor", "collection", "record", "inbox", "number")
_PLACES: Final = {
    kind: (kind.__struct_config__.tag, [name for name in kind.__struct_fields__ if name in _NAMES])
    for kind in get_args(steps.Step)
}


class _First(Struct):
    digest: bytes
    reply: bytes


KEYS: Final = Table("commit-keys", _First)


async def _append(view: View, step: steps.Append) -> Payload:
    before = await view.stream(step.stream)
    after, batches = rules.append(before, step.batches, step.offset, step.content_type, view.now)
    content.check(after.content_type, batches)
    if step.end:
        after = rules.close(after, Status(step.end), view.now)
    view.move(before, after, batches)
    return {"offset": before.next_offset, "nextOffset": after.next_offset}


async def _step(
    view: View, step: steps.Step, request: commands.Commit, identity: str, own: dict[str, Lease]
) -> Payload:
    if isinstance(step, steps.MessageStep):
        return await inboxes.settle(view, step, own)
    if isinstance(step, steps.Send):
        return await inboxes.send(view, step, identity, request.sender)
    if isinstance(step, steps.Append):
        return await _append(view, step)
    if isinstance(step, steps.CursorStep):
        return await cursors.write(view, step)
    return await records.write(view, step, (await view.stream(LOG)).next_offset + 1)


async def _log(view: View, request: commands.Commit, identity: str, results: list[Payload]) -> int:
    entry: Payload = {"at": view.now, "identity": identity}
    given = ("sender", request.sender), ("correlationId", request.correlation_id)
    for name, value in (*given, ("causationId", request.causation_id)):
        if value is not None:
            entry[name] = value
    entry["steps"] = [
        {"do": do, **{name: getattr(step, name) for name in names}, **result}
        for step, result in zip(request.steps, results, strict=True)
        for do, names in [_PLACES[type(step)]]
    ]
    return await write_line(view, LOG, entry)


async def write_line(view: View, name: str, entry: Payload) -> int:
    """Add to one of the server's own streams, and return the offset."""
    log, batches = await view.stream(name), pack(0, [jsontext.dumps(entry).decode() + "\n"])
    view.move(log, *rules.append(log, batches, None, "application/x-ndjson", view.now))
    return log.next_offset


async def _repeat(view: View, request: commands.Commit, first: _First) -> Payload:
    if first.digest != request.digest:
        raise Refusal(Code.CONFLICT, "this key was used for a commit with other steps")
    # The first may have been made under an earlier lease, and the caller means to let this one go.
    for guard in request.leases:
        lease = await leases.load(view, guard.lease)
        if guard.release and guard.token and lease.is_held_with(guard.token, view.now):
            await releases.end(view, guard.lease, lease)
    reply: Payload = jsontext.loads(first.reply)
    return reply | {"repeated": True}


async def commit(view: View, request: commands.Commit, identity: str) -> Payload:
    key = f"{identity}\n{request.sender or ''}\n{request.key}"
    if request.key is not None and (first := await KEYS.get(view, key)):
        return await _repeat(view, request, first)
    own = {}
    for guard in request.leases:
        lease = await leases.held(view, guard.lease, guard.token, guard.generation)
        if guard.token:
            own[guard.lease] = lease
    results = []
    for index, step in enumerate(request.steps):
        try:
            results.append(await _step(view, step, request, identity, own))
        except Refusal as refusal:
            refusal.details["step"] = index
            raise
    released = {guard.lease for guard in request.leases if guard.release}
    for name, lease in own.items():
        if name in released:
            await releases.end(view, name, lease)
        else:
            leases.renew(view, name, lease)
    reply = {"offset": await _log(view, request, identity, results), "results": results}
    if request.key is not None:
        KEYS.put(view, key, _First(request.digest, jsontext.dumps(reply)), after_a_week(view.now))
    return reply
