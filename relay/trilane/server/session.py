"""One client's requests, carried out in order. It sees whole messages, and no socket."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Final

from trilane_protocol import parser
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.frames import Family
from trilane_protocol.limits import MAX_INTEGER, SUBPROTOCOL
from trilane_protocol.requests import (
    Checkpoint,
    End,
    Grant,
    ListStreams,
    Open,
    Ping,
    Presence,
    Produce,
    Request,
    Subscribe,
    Unsubscribe,
)
from trilane_store.committer import Committer
from trilane_store.errors import StoreError
from trilane_store.interface import Store
from trilane_store.model import Stream

from ..core.consumer import Consumer
from ..core.credit import Credit
from ..core.hub import Hub
from . import dialects

log = logging.getLogger(__name__)

#: A connection is not read while it has this much accepted and not yet carried out, or while it
#: has any and the whole server has the second amount.
MAX_PENDING_BYTES: Final = 8 << 20
MAX_SERVER_PENDING_BYTES: Final = 48 << 20
#: Nor is it read while this much of its replies waits behind a full socket.
MAX_UNREAD_BYTES: Final = 1 << 20
#: What a pending produce costs in memory beside its chunks, and any other request beside its meta.
_PRODUCE_BYTES: Final = 1000
_OTHER_BYTES: Final = 4000
#: A listing is cut short once its entries' names and metadata pass this.
_LISTING_BYTES: Final = 128 << 10

_LISTINGS: Final = ""  # They wait in a line of their own, under a name that no stream has.


@dataclass
class Services:
    """What all sessions share."""

    store: Store
    committer: Committer
    hub: Hub
    #: Sessions' lookups. They outlive their connection, since accepted writes may wait behind them.
    tasks: set[asyncio.Task[None]] = field(default_factory=set)


class Session:
    def __init__(
        self,
        services: Services,
        extended: bool,
        auto_credit: bool,
        write: Callable[[bytes], None],
    ) -> None:
        self._services = services
        self._committer = services.committer
        self._extended = extended
        self._dialect = dialects.Extended() if extended else dialects.Base()
        self.consumer = Consumer(services.hub.scheduler, self._dialect, write)
        self._shared_credit = None
        if auto_credit or not extended:
            self._shared_credit = Credit(MAX_INTEGER if auto_credit else 0)
        #: If set, it is called whenever the session may have stopped being ``backed_up``.
        self.on_relief: Callable[[], None] | None = None
        self._pending_bytes = 0
        #: By stream, the requests that wait for a lookup ahead of them.
        self._held: dict[str | None, deque[tuple[Request, int]]] = {}

    def backed_up(self) -> bool:
        """Whether the server is behind with this client's requests."""
        pending = self._pending_bytes
        return pending > MAX_PENDING_BYTES or (
            pending > 0 and self._committer.pending_bytes > MAX_SERVER_PENDING_BYTES
        )

    def unheeding(self) -> bool:
        """Whether the client is behind with the server's replies."""
        return self.consumer.unread_bytes > MAX_UNREAD_BYTES

    def receive(self, messages: Sequence[bytes | bytearray]) -> None:
        for request in parser.parse(messages):
            if type(request) is Produce:
                size = _PRODUCE_BYTES
                for batch in request.batches:
                    size += len(batch.body)
                if request.stream not in self._held:
                    self._pending_bytes += size
                    self._committer.submit(request, size, self._produced)
                    continue
            elif isinstance(request, Refusal):
                self.consumer.refuse(request)
                continue
            else:
                size = _OTHER_BYTES + len(getattr(request, "meta", None) or b"")
            self._take(request, size)

    def _take(self, request: Request, size: int) -> None:
        line = _LISTINGS if isinstance(request, ListStreams) else request.stream
        if isinstance(request, Subscribe | ListStreams) and line not in self._held:
            self._held[line] = deque()
            self._drop_replaced(request)
            task = asyncio.create_task(self._work_through(line))
            self._services.tasks.add(task)
            task.add_done_callback(self._services.tasks.discard)
        if line in self._held:
            self._pending_bytes += size
            self._held[line].append((request, size))
        else:
            self._carry_out(request, size)

    async def _work_through(self, line: str | None) -> None:
        held = self._held[line]
        try:
            while held:
                request, size = held.popleft()
                if isinstance(request, Subscribe | ListStreams):
                    await self._look_up(request)
                else:
                    self._carry_out(request, size)
                self._release(size)
        finally:
            del self._held[line]

    def _release(self, size: int) -> None:
        self._pending_bytes -= size
        if self.on_relief:
            self.on_relief()

    def _refuse(self, request: Request, refusal: Refusal) -> None:
        self.consumer.refuse(refusal, request.stream, request.id)

    def _reply(self, request: Request, op: str, **fields: object) -> None:
        payload: Payload = {"op": op}
        if request.stream is not None:
            payload["stream"] = request.stream
        self.consumer.tell(self._dialect.extension(payload | fields, request.id))

    # Requests that are done at once, or handed to the committer

    def _carry_out(self, request: Request, size: int) -> None:
        try:
            match request:
                case Produce() | Open() | End() | Checkpoint():
                    self._pending_bytes += size
                    done = self._produced if isinstance(request, Produce) else self._written
                    self._committer.submit(request, size, done)
                case Grant():
                    self._credit_for(request).grant(request.credit)
                case Unsubscribe():
                    self.consumer.unsubscribe(request.stream)
                    self._reply(request, "unsubscribed")
                case Ping():
                    self._need_extensions()
                    self._reply(request, "pong")
                case Presence(family=Family.REGISTER):
                    self.consumer.tell(self._dialect.serve(request.instance, request.id))
        except Refusal as refusal:
            self._refuse(request, refusal)

    def _need_extensions(self) -> None:
        """For a request whose reply is its whole effect."""
        if not self._extended:
            raise Refusal(Code.UNSUPPORTED, f"this request needs the subprotocol {SUBPROTOCOL}")

    def _credit_for(self, request: Grant) -> Credit:
        if self._shared_credit:
            return self._shared_credit
        if request.stream is None:
            raise Refusal(Code.INVALID, "'stream' must name the subscription that gets the credit")
        if request.stream not in self.consumer.subscriptions:
            raise Refusal(Code.NOT_FOUND, "this connection has no subscription to that stream")
        return self.consumer.subscriptions[request.stream].credit

    def _produced(self, request: Produce, size: int, outcome: Stream | Refusal) -> None:
        if isinstance(outcome, Refusal):
            # Without a seq, each chunk came as a request of its own.
            chunks = sum(batch.count for batch in request.batches)
            times = chunks if request.seq is None else 1
            self.consumer.refuse(outcome, request.stream, request.id, times)
        elif self._extended:
            # Acks are cumulative, so the latest stands for those with the same id before it.
            topic = outcome.id, request.incarnation, request.id
            self.consumer.tell(dialects.ack(outcome, request.id), topic)
        self._release(size)

    def _written(self, request: Open | End | Checkpoint, size: int, outcome: object) -> None:
        match request, outcome:
            case _, Refusal() as refusal:
                self._refuse(request, refusal)
            case Open(), Stream() as stream:
                self._reply(
                    request,
                    "opened",
                    epoch=stream.epoch,
                    incarnation=stream.incarnation,
                    seq=stream.seq,
                    nextOffset=stream.next_offset,
                )
            case End(), Stream() as stream:
                self._reply(request, "finished", nextOffset=stream.next_offset)
            case Checkpoint(cursor=cursor, offset=offset), _:
                self._reply(request, "checkpointed", cursor=cursor, offset=offset)
        self._release(size)

    # Requests that read the store

    def _drop_replaced(self, request: Subscribe | ListStreams) -> None:
        """At once, or the old subscription would spend shared credit that is meant for the new."""
        if request.stream is not None:
            self.consumer.unsubscribe(request.stream)

    async def _look_up(self, request: Subscribe | ListStreams) -> None:
        if self.consumer.closed:
            return
        self._drop_replaced(request)
        # It must see the writes that arrived before it.
        await self._committer.settled()
        try:
            if isinstance(request, ListStreams):
                await self._list(request)
            else:
                credit = self._shared_credit or Credit()
                await self._services.hub.subscribe(self.consumer, request, credit)
                credit.grant(request.credit)
        except Refusal as refusal:
            self._refuse(request, refusal)
        except StoreError as error:
            log.error("cannot read the store: %s", error)
            self._refuse(request, error.refusal())

    async def _list(self, request: ListStreams) -> None:
        self._need_extensions()
        if self.unheeding():
            raise Refusal(Code.LIMIT, "too many earlier replies are still unread")
        found = await self._services.store.streams(request.prefix, request.after, request.limit + 1)
        entries, size = [], 0
        for stream in found[: request.limit]:
            entries.append(dialects.describe(stream))
            size += len(stream.name) + len(stream.meta)
            if size > _LISTING_BYTES:
                break
        self._reply(request, "listed", streams=entries, more=len(entries) < len(found))
