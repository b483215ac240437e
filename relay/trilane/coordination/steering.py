"""Input and cancel. Each is addressed to one incarnation, and never reaches a later one."""

from typing import Final

from trilane_protocol import commands, jsontext
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.limits import INPUT_WINDOW
from trilane_protocol.states import Status
from trilane_store import rules
from trilane_store.model import Record, Stream
from trilane_store.view import View

from . import messages
from .messages import Message
from .runs.state import RUNS
from .tables import Table, milliseconds

#: A stream's inbox, by stream id and incarnation. Its holder is the producer, so it has no claim.
INPUT: Final = Table("input", Message)
#: By the same name, with the stream's: when to see whether an inbox still has an addressee, and
#: when to end a stream that was cancelled.
INPUT_CHECKS: Final = Table("input-checks", str)
CANCELS: Final = Table("cancels", str)

_CHECK_MS: Final = 600_000
_REACHABLE: Final = (Status.OPEN, Status.ABANDONED)


def inbox_of(stream: Stream) -> str:
    return f"$stream/{stream.id}/{stream.incarnation}"


async def _addressee(view: View, request: commands.Steer) -> Stream:
    stream = await view.stream(request.stream)
    rules.check_exists(stream)
    rules.check_epoch(stream, request.epoch)
    if request.incarnation not in (None, stream.incarnation):
        raise Refusal(Code.FENCED, f"that attempt is over; the stream is at {stream.incarnation}")
    return stream


async def send(view: View, request: commands.Input, identity: str) -> Payload:
    stream = await _addressee(view, request)
    body = {"size": request.size} if request.text is None else {"text": request.text}
    message = Message(
        0, jsontext.dumps(body), view.now, identity, request.sender, request.message_id
    )
    # A repeat is known whichever attempt the first went to, and whatever has become of that.
    if await messages.number(view, f"$stream/{stream.id}", message):
        if stream.status not in _REACHABLE:
            raise Refusal(Code.ENDED, f"it has ended as {stream.status}")
        if not stream.takes_input:
            raise Refusal(Code.FORBIDDEN, "its producer takes no input; `run` needs --allow-input")
        inbox = inbox_of(stream)
        INPUT.put(view, messages.key(inbox, message.number), message)
        if not await view.record(INPUT_CHECKS.name, inbox):
            INPUT_CHECKS.put(view, inbox, stream.name, view.now + _CHECK_MS)
    return {"stream": stream.name, "number": message.number}


async def ack(view: View, inbox: str, number: int) -> None:
    last = messages.key(inbox, number)
    for record in await view.records(INPUT.name, messages.prefix_of(inbox), "", 2 * INPUT_WINDOW):
        if record.id <= last:
            INPUT.delete(view, record.id)


async def check_input(view: View, record: Record) -> None:
    """Input that nobody can take any more is dropped, a part at a time."""
    stream = await view.stream(INPUT_CHECKS.value(record))
    left = await view.records(INPUT.name, messages.prefix_of(record.id), "", INPUT_WINDOW)
    if not left:
        INPUT_CHECKS.delete(view, record.id)
    elif inbox_of(stream) == record.id and stream.status in _REACHABLE:
        INPUT_CHECKS.put(view, record.id, stream.name, view.now + _CHECK_MS)
    else:
        for message in left:
            INPUT.delete(view, message.id)


async def cancel(view: View, request: commands.Cancel) -> Payload:
    stream = await _addressee(view, request)
    if stream.incarnation < 0 and await view.record(RUNS.name, stream.name):
        raise Refusal(Code.CONFLICT, "it has the events of a run; use `trilane tasks cancel`")
    if stream.status in _REACHABLE:
        attended = stream.status is Status.OPEN and stream.incarnation >= 0
        deadline = view.now + (milliseconds(request.grace) if attended else 0)
        if stream.cancel_at is None or deadline < stream.cancel_at:
            after = stream.revised(cancel_at=deadline, cancelled=stream.incarnation)
            if deadline > view.now:
                CANCELS.put(view, inbox_of(stream), stream.name, deadline)
            else:
                after = rules.close(after, Status.CANCELLED, view.now)
            stream = view.move(stream, after)
    return {"stream": stream.name, "status": stream.status}


async def end_grace(view: View, record: Record) -> None:
    CANCELS.delete(view, record.id)
    stream = await view.stream(CANCELS.value(record))
    if inbox_of(stream) == record.id and stream.status in _REACHABLE:
        view.move(stream, rules.close(stream, Status.CANCELLED, view.now))
