"""The stream that has a run's name, with an event for each change of state."""

from typing import Final

from trilane_protocol import content, jsontext
from trilane_protocol.batches import pack
from trilane_protocol.fields import Payload
from trilane_protocol.states import ENDINGS, RunStatus, Status
from trilane_store import rules
from trilane_store.view import View

_TYPE: Final = "application/json"
_ENDINGS: Final = {
    RunStatus.SUCCEEDED: Status.COMPLETED,
    RunStatus.FAILED: Status.FAILED,
    RunStatus.CANCELLED: Status.CANCELLED,
}


async def record(view: View, run: str, events: list[Payload], status: RunStatus) -> None:
    """The run goes on without them if somebody has closed the stream, or put another there."""
    before = stream = await view.stream(run)
    foreign = stream.epoch is not None and content.essence(stream.content_type) != _TYPE
    if foreign or stream.closed or stream.is_remnant:
        return
    if stream.status in ENDINGS:
        stream = stream.revised(status=Status.OPEN, exit_code=None, cancel_at=None)
    batches = pack(0, [jsontext.dumps(event).decode() for event in events])
    stream, batches = rules.append(stream, batches, None, _TYPE, view.now)
    if status in _ENDINGS:
        stream = rules.close(stream, _ENDINGS[status], view.now)
    view.move(before, stream, batches)
