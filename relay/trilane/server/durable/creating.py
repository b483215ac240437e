"""PUT, as a procedure: a new stream or fork, or the finding that it is there as was asked."""

from http import HTTPStatus
from typing import Final

from trilane_protocol import content
from trilane_protocol.batches import Batch, pack
from trilane_protocol.content import Form
from trilane_protocol.durable import Branch, Create
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.states import Status
from trilane_protocol.text import ByteEncoder
from trilane_store import rules
from trilane_store.interface import Store
from trilane_store.model import Stream
from trilane_store.view import View

from ...coordination import forks
from ...coordination.expiry import Expiry
from . import offsets, replies
from .failures import Failure
from .replies import Reply

DEFAULT_TYPE: Final = "application/octet-stream"


async def _difference(view: View, stream: Stream, request: Create) -> str | None:
    """What a fork does not ask for it has inherited, from a source that may have changed since."""
    branch = request.branch
    if stream.source != (branch and branch.source):
        return "source"
    if branch and branch.place:
        fork = await forks.origin(view, stream)
        start = stream.first_offset if branch.place == offsets.START else branch.place.offset
        if fork is None or fork.asked != (start, branch.beyond):
            return "fork offset"
    wanted = request.content_type or (stream.content_type if branch else DEFAULT_TYPE)
    if content.essence(wanted) != content.essence(stream.content_type):
        return f"content type, {stream.content_type}"
    life = stream.ttl, stream.expires_at if stream.ttl is None else None
    asked = request.ttl, request.expires_at
    if asked != life and not (branch and asked == (None, None)):
        return "TTL or expiry"
    if request.closed != replies.is_closed(stream):
        return f"state: it is {'open' if request.closed else 'closed'}"
    return None


def _beyond_the_append() -> Refusal:
    return Refusal(Code.INVALID, "Stream-Fork-Sub-Offset is past the data at Stream-Fork-Offset")


async def _chunk(store: Store, source: Stream, offset: int) -> bytes:
    stored = await store.stream(source.name)  # Without what this very commit has added.
    batches = []
    if stored.id == source.id and offset < stored.next_offset:
        batches = await store.read(stored, offset, 1)
    if not (batches and batches[0].body):
        raise _beyond_the_append()
    chunks, encoder = batches[0].cut(offset, offset + 1).chunks(), ByteEncoder()
    return content.to_bytes(content.form_of(source.content_type), chunks, encoder)


async def _parting(store: Store, source: Stream, offset: int, beyond: int) -> tuple[int, list[str]]:
    """Up to where a fork has whole chunks, and the part of the next that it has too."""
    form = content.form_of(source.content_type)
    if form is Form.JSON:
        if offset + beyond > source.next_offset:
            raise _beyond_the_append()
        return offset + beyond, []
    for _ in range(content.MOST_PIECES):
        if not beyond:
            return offset, []
        data = await _chunk(store, source, offset)
        if beyond < len(data):
            return offset, [content.to_chunk(form, data[:beyond])]
        if beyond > len(data) and not content.is_whole_piece(data):
            break
        offset, beyond = offset + 1, beyond - len(data)
    raise _beyond_the_append()


class Creator:
    def __init__(self, store: Store, expiring: Expiry) -> None:
        self._store = store
        self._expiry = expiring

    async def create(
        self, view: View, request: Create, form: Form, batches: list[Batch] | Refusal
    ) -> Reply:
        """``form`` is what the body was taken for."""
        before = await self._expiry.current(view, request.stream)
        rules.check_name_is_free(before)
        if before.epoch is not None:
            if difference := await _difference(view, before, request):
                raise Refusal(Code.CONFLICT, f"the stream exists, with another {difference}")
            return Reply(200, replies.described(before))
        if request.expires_at is not None and request.expires_at <= view.now:
            raise Refusal(Code.INVALID, "Stream-Expires-At has passed")
        new = before.revised(
            status=Status.OPEN,
            content_type=request.content_type or DEFAULT_TYPE,
            ttl=request.ttl,
            expires_at=request.expires_at,
            updated_at=view.now,
        )
        if request.branch:
            stream = await self._fork(view, before, new, request, request.branch)
        else:
            stream = view.move(before, _timed(new, view.now))
        if isinstance(batches, Refusal):
            raise batches
        if batches and form is not content.form_of(stream.content_type):
            raise Refusal(Code.CONFLICT, "the source was replaced meanwhile; try again")
        stream = view.move(stream, *rules.append(stream, batches, None, None, view.now))
        if request.closed:
            stream = view.move(stream, rules.close_for_good(stream, view.now))
        self._expiry.plan(view, stream)
        return Reply(201, replies.described(stream))

    async def _fork(
        self, view: View, before: Stream, new: Stream, request: Create, branch: Branch
    ) -> Stream:
        source = await self._expiry.current(view, branch.source)
        if source.is_remnant:
            raise Refusal(Code.CONFLICT, "the source was deleted")
        if source.epoch is None:
            raise Refusal(Code.NOT_FOUND, "the source does not exist")
        new = new.revised(content_type=rules.content_type_of(source, request.content_type))
        if new.ttl is None and new.expires_at is None:
            new = new.revised(ttl=source.ttl, expires_at=source.expires_at)
        try:
            start = offsets.resolve(source, branch.place)
        except Failure as gone:
            raise Failure(HTTPStatus.BAD_REQUEST, Code.INVALID, gone.message) from None
        offset, part = await _parting(self._store, source, start, branch.beyond)
        new = _timed(forks.inheriting(new, source, offset), view.now)
        stream = view.move(before, *rules.append(new, pack(0, part), None, None, view.now))
        await forks.attach(view, source, stream, (start, branch.beyond))
        return stream


def _timed(stream: Stream, now: int) -> Stream:
    return stream if stream.ttl is None else stream.revised(expires_at=now + 1000 * stream.ttl)
