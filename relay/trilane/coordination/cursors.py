"""Cursors within a commit, where they make a projection exactly-once."""

from trilane_protocol import commands, steps
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_store import rules
from trilane_store.cursors import Cursor, cursor_key
from trilane_store.model import Stream
from trilane_store.reader import Reader
from trilane_store.view import View


def _within(stream: Stream, offset: int) -> int:
    if offset > stream.next_offset:
        raise Refusal(Code.INVALID, f"{offset} is past the stream's head, {stream.next_offset}")
    return offset


async def write(view: View, step: steps.CursorStep) -> Payload:
    stream, key = await view.stream(step.stream), cursor_key(step.stream, step.cursor)
    rules.check_exists(stream)
    cursor = Cursor.of(await view.record(*key))
    if isinstance(step, steps.ResetCursor):
        start = stream.first_offset if step.to is None else step.to
        cursor = Cursor(_within(stream, start), stream.epoch)
    elif isinstance(step, steps.FailCursor):
        if step.offset < cursor.offset:
            raise _elsewhere(cursor)
        failed_at = _within(stream, step.offset)
        cursor = Cursor(cursor.offset, cursor.epoch or stream.epoch, failed_at, step.error)
    elif isinstance(step, steps.MoveCursor):
        rules.check_epoch(stream, step.epoch)
        rules.check_epoch(stream, cursor.epoch)
        cursor.check_not_failed()
        if step.offset != cursor.offset:
            raise _elsewhere(cursor)
        cursor = Cursor(_within(stream, step.to), stream.epoch)
    view.put(*key, cursor.value)
    return {"offset": cursor.offset}


def _elsewhere(cursor: Cursor) -> Refusal:
    return Refusal(Code.CONFLICT, f"the cursor is at {cursor.offset}", offset=cursor.offset)


async def get(reader: Reader, request: commands.GetCursor) -> Payload:
    cursor = Cursor.of(await reader.record(*cursor_key(request.stream, request.cursor)))
    found: Payload = {"offset": cursor.offset, "epoch": cursor.epoch}
    if cursor.failed_at is not None:
        found |= {"failedAt": cursor.failed_at, "error": cursor.error}
    return found
