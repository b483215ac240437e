"""Inboxes: sending, claiming, and what becomes of a message.

An inbox is nothing but its messages. One that has some queued, and no claim, also has a mark, whose
rank is the number of its oldest. So a claim looks only at marks, and idle inboxes cost nothing.
"""

from typing import Final

from trilane_protocol import commands, jsontext, steps
from trilane_protocol.commands import CLAIM_PREFIX
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.limits import MAX_STEPS
from trilane_protocol.states import MessageState
from trilane_store.model import Record
from trilane_store.view import View

from . import leases, messages
from .leases import LEASES, Lease
from .messages import DELAYED, IN_DOUBT, POISONED, QUEUED, RECEIPTS, Message, key, prefix_of
from .paging import PAGE_BYTES
from .tables import Table, after_a_week, milliseconds
from .waiting import Later

READY: Final = "ready-inboxes"
INTERRUPTED: Final = "interrupted-inboxes"
#: By the hash of a token, the inbox that it holds.
_CLAIMED: Final = Table("claimed", str)
_SET_ASIDE: Final = (MessageState.POISONED, MessageState.IN_DOUBT)
#: By step, the states that a message may be in.
_SETTLES: Final = {
    steps.Ack: (MessageState.QUEUED, *_SET_ASIDE),
    steps.Retry: (MessageState.QUEUED,),
    steps.Requeue: _SET_ASIDE,
}
#: Few enough to be acked in one commit, with as many other steps.
_MOST_HANDED: Final = MAX_STEPS // 2


async def _enqueue(view: View, inbox: str, message: Message) -> None:
    QUEUED.put(view, key(inbox, message.number), message)
    # A claim that has just expired counts as held. Its lapse will mark the inbox.
    if not (await leases.load(view, CLAIM_PREFIX + inbox)).token:
        mark = await view.record(READY, inbox)
        if mark is None or message.number < (mark.due_at or 0):
            view.put(READY, inbox, b"", message.number)


async def send(view: View, step: steps.Send, identity: str, sender: str | None) -> Payload:
    message = Message(0, step.body, view.now, identity, sender, step.message_id)
    message.max_attempts, message.repeatable = step.max_attempts, step.repeatable
    if not await messages.number(view, step.inbox, message):
        return {"number": message.number, "duplicate": True}
    await _enqueue(view, step.inbox, message)
    return {"number": message.number}


async def settle(view: View, step: steps.MessageStep, claims: dict[str, Lease]) -> Payload:
    """Ack, retry or requeue. ``claims`` are the leases that the commit has shown a token for."""
    inbox, place = step.inbox, key(step.inbox, step.number)
    state, message = await messages.find(view, inbox, step.number)
    if message is None:
        raise Refusal(Code.NOT_FOUND, f"inbox {inbox!r} has no message {step.number}")
    if state not in _SETTLES[type(step)]:
        raise Refusal(Code.CONFLICT, f"message {step.number} is {state}", state=state)
    if state is MessageState.QUEUED:
        if (claim := claims.get(CLAIM_PREFIX + inbox)) is None:
            raise Refusal(Code.FENCED, f"only the holder of the claim on {inbox!r} can do this")
        if step.number in claim.handed:
            claim.handed.remove(step.number)
    messages.TABLES[state].delete(view, place)
    if isinstance(step, steps.Ack):
        if step.receipt:
            RECEIPTS.put(view, place, step.receipt, after_a_week(view.now))
        return {}
    if isinstance(step, steps.Retry):
        return {"state": _fail(view, inbox, message, step.error, milliseconds(step.delay))}
    message.attempts = 0
    await _enqueue(view, inbox, message)
    return {}


def _fail(view: View, inbox: str, message: Message, error: str, delay: int) -> MessageState:
    """Count an attempt of a message that has been taken out of the queue, and put it somewhere."""
    message.attempts += 1
    message.error = jsontext.canonical(error)
    if message.attempts >= message.max_attempts:
        table, due_at = POISONED, None
    else:
        table, due_at = (DELAYED, view.now + delay) if delay else (QUEUED, None)
    table.put(view, key(inbox, message.number), message, due_at)
    return MessageState(table.name)


async def end_delay(view: View, record: Record) -> None:
    DELAYED.delete(view, record.id)
    await _enqueue(view, messages.inbox_of(record.id), DELAYED.value(record))


async def _hand_over(view: View, inbox: str, claim: Lease, limit: int) -> list[Payload]:
    """The oldest messages. One that has failed or cannot be repeated goes alone, and so takes no
    others with it if it ends its worker."""
    handed: list[Message] = []
    size, limit, after = 0, min(limit, _MOST_HANDED), ""
    while len(handed) < limit:
        count = min(limit - len(handed), 4 * len(handed) + 8)
        records = await view.records(QUEUED.name, prefix_of(inbox), after, count)
        for record in records:
            message, after = QUEUED.value(record), record.id
            alone = message.attempts or not message.repeatable
            if not (handed and alone):
                handed.append(message)
            if alone or (size := size + len(record.value)) > PAGE_BYTES:
                limit = 0
                break
        if len(records) < count:
            break
    claim.handed = sorted({*claim.handed, *(message.number for message in handed)})
    leases.renew(view, CLAIM_PREFIX + inbox, claim)
    return [messages.describe(inbox, message) for message in handed]


async def _granted_before(view: View, request: commands.Claim) -> str | None:
    inbox = await _CLAIMED.get(view, leases.hashed(request.token).hex())
    if (
        inbox is None
        or inbox != (request.inbox or inbox)
        or not inbox.startswith(request.prefix or "")
    ):
        return None
    return inbox if (await leases.load(view, CLAIM_PREFIX + inbox)).is_live(view.now) else None


async def claim(view: View, request: commands.Claim) -> Payload | Later:
    if request.again and (inbox := await _granted_before(view, request)):
        lease = await leases.load(view, CLAIM_PREFIX + inbox)
    else:
        marks = INTERRUPTED if request.interrupted else READY
        if request.inbox is None:
            mark = next(iter(await view.earliest(marks, request.prefix or "", 1)), None)
        else:
            mark = await view.record(marks, request.inbox)
        if mark is None:
            return Later({}, marks, request.inbox or request.prefix or "", bool(request.inbox))
        inbox = mark.id
        last = await leases.load(view, CLAIM_PREFIX + inbox)
        lease = leases.successor(last, request.token, request.holder, request.ttl)
        lease.interrupted = last.interrupted
        _CLAIMED.put(view, lease.token.hex(), inbox)
        view.delete(READY, inbox)
        if last.interrupted:
            view.delete(INTERRUPTED, inbox)
    handed = await _hand_over(view, inbox, lease, request.limit)
    granted = {"inbox": inbox, "interrupted": lease.interrupted, "messages": handed}
    return granted | leases.describe(CLAIM_PREFIX + inbox, lease)


async def receive(view: View, request: commands.Receive) -> Payload | Later:
    lease = await leases.held(view, CLAIM_PREFIX + request.inbox, request.token)
    if not await view.records(QUEUED.name, prefix_of(request.inbox), "", 1):
        return Later({"messages": []}, QUEUED.name, prefix_of(request.inbox))
    return {"messages": await _hand_over(view, request.inbox, lease, request.limit)}


async def end_claim(
    view: View, inbox: str, claim: Lease, error: str | None, unfinished: bool
) -> None:
    """With an error, its holder did not finish, and may have been at work on what it was given."""
    unfinished = unfinished or error is not None
    LEASES.put(view, CLAIM_PREFIX + inbox, Lease(claim.generation, interrupted=unfinished))
    _CLAIMED.delete(view, claim.token.hex())
    if unfinished:
        view.put(INTERRUPTED, inbox, b"", view.now)
    for number in claim.handed:
        if (message := await QUEUED.get(view, key(inbox, number))) is None:
            continue
        if not message.repeatable:
            QUEUED.delete(view, key(inbox, number))
            message.error = jsontext.canonical(error or "its claim was released without an ack")
            IN_DOUBT.put(view, key(inbox, number), message)
        elif error is not None:
            QUEUED.delete(view, key(inbox, number))
            _fail(view, inbox, message, error, 0)
    for oldest in await view.records(QUEUED.name, prefix_of(inbox), "", 1):
        view.put(READY, inbox, b"", QUEUED.value(oldest).number)
