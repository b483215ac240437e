"""The client's front door."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Final, Literal, Self
from weakref import WeakSet

from trilane_protocol.fields import Payload

from .address import Address, TokenSource
from .blobs import Blobs
from .calls import Call, Greeting
from .checks import checked
from .commits import Commit, Committing
from .decisions import Decisions
from .errors import Closed, TrilaneError, Undecided, Unreachable
from .inboxes import Inboxes
from .leases import Leases
from .link import Link, Options
from .producer import Producer
from .receiver import Receiver
from .records import Cursors, Records
from .registration import Registration
from .retention import Removing, Retention
from .sender import Sender
from .steering import Steering
from .subscription import Reading, Subscription
from .tasks import Tasks
from .tokens import Tokens
from .transfer import Transfer
from .values import Committed

RETRY_FOR: Final = 60.0
CONNECT_WITHIN: Final = 10.0
KEEPALIVE: Final = 15.0
WINDOW: Final = 4 << 20
#: How long closing waits for cursors to be saved, and leases given back.
_CLOSE_GRACE: Final = 5.0


async def _settle(links: list[Link]) -> None:
    """Wait for the calls that change something. One may lead to another."""
    while calls := [p for link in links for p in link.parties if isinstance(p, Call) and p.lasting]:
        for call in calls:
            call.settle()
        for call in calls:
            with contextlib.suppress(TrilaneError):
                if call.lasting:
                    await call.result()


class Relay(Steering, Committing, Removing):
    """A connection to a server, shared by any number of producers and subscriptions."""

    def __init__(self, options: Options, connect_within: float | None) -> None:
        super().__init__(self._home)
        self.records = Records(self._home)
        self.cursors = Cursors(self._home)
        self.blobs = Blobs(self._home)
        self.leases = Leases(self._home)
        self.inboxes = Inboxes(self._home)
        self.decisions = Decisions(self._home)
        self.tasks = Tasks(self._home)
        self.retention = Retention(self._home)
        self.transfer = Transfer(self._home)
        self.tokens = Tokens(self._home)
        self._registrations: dict[str, Registration] = {}
        self.options = options
        self._connect_within = connect_within
        #: A connection takes one subscription to a stream, so a second one opens another.
        self._links: list[Link] = []
        self._with_cursors: WeakSet[Receiver] = WeakSet()

    def _home(self) -> Link:
        if not self._links:
            raise Closed("the relay is not open; use it in a `with` block")
        return self._links[0]

    async def __aenter__(self) -> Self:
        self._links = [Link(self.options)]
        if self._connect_within is None:
            return self
        try:
            await self._greet(self._connect_within)
        except BaseException:
            await self.close()
            raise
        return self

    async def _greet(self, seconds: float) -> None:
        link = self._link()
        try:
            async with asyncio.timeout(seconds):
                await Greeting(link).result()
        except TimeoutError:
            trouble = link.trouble or f"{self.options.address.name} does not answer"
            advice = "" if link.reached else "; start it with `trilane serve`, or set TRILANE_URL"
            raise Unreachable(f"{trouble}; gave up after {seconds:g} s{advice}") from None

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Save cursors, and disconnect. Producers that are still open fail with ``Closed``."""
        links, self._links = self._links, []
        try:
            receivers = list(self._with_cursors)
            for receiver in receivers:
                receiver.fail(Closed("the relay was closed"))
                receiver.close()
            while self._registrations:
                self._registrations.popitem()[1].end()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_GRACE):
                    await _settle(links)
        finally:
            await asyncio.gather(*(link.close() for link in links))

    def produce(
        self,
        stream: str,
        *,
        content_type: str | None = None,
        meta: Mapping[str, Any] | None = None,
        lifecycle: Literal["long-lived", "ephemeral"] | None = None,
        incarnation: int | None = None,
        window: int = WINDOW,
        input: bool = False,
        on_cancel: Callable[[float], object] | None = None,
    ) -> Producer:
        """Begin an attempt at a stream. It goes after what the stream has, and fences older ones.

        ``window`` is how many bytes may be unconfirmed before ``write`` waits. With ``input``,
        others can send it some. If the stream is cancelled, so is the producer's block; or instead
        ``on_cancel`` is called in the relay's loop, with the seconds that are left to end it.
        """
        sender = Sender(
            self._link(),
            stream=stream,
            contentType=content_type,
            meta=None if meta is None else dict(meta),
            lifecycle=lifecycle,
            incarnation=incarnation,
            input=input or None,
        )
        return Producer(sender, max(window, 1), on_cancel)

    def subscribe(
        self,
        stream: str,
        *,
        offset: int | None = None,
        cursor: str | None = None,
        last: int | None = None,
        epoch: int | None = None,
        follow: bool = True,
        lane: Literal["bulk", "interactive"] | None = None,
    ) -> Subscription:
        """Read from ``offset``; else from the ``cursor``; else the ``last`` chunks; else from 0.

        A ``cursor`` is moved past each chunk once you ask for the one after it. Following waits for
        a stream that does not exist yet, and stops at its ending. Without ``follow``, reading stops
        at the present head.
        """
        start = checked(
            "subscribe",
            stream=stream,
            cursor=cursor,
            last=last,
            epoch=epoch,
            lane=lane,
            **{"from": offset},
        )
        return Subscription(Reading(partial(self._receive, start, follow)))

    async def _receive(self, start: Payload, follow: bool) -> Receiver:
        await asyncio.sleep(0)  # Lets a subscription that was just dropped close first.
        name, cursor = start["stream"], start.get("cursor")
        if cursor:
            # Its last checkpoint may be on another connection, or be waiting to be sent again.
            for earlier in [
                r for r in self._with_cursors if (r.stream, r.cursor) == (name, cursor)
            ]:
                with contextlib.suppress(TrilaneError):
                    await earlier.saved()
        link = home = self._link()
        if name in home.by_stream:
            self._links = [home, *(other for other in self._links[1:] if not other.failure)]
            free = [other for other in self._links if name not in other.by_stream]
            link = free[0] if free else Link(self.options, temporary=True)
            if not free:
                self._links.append(link)
        receiver = Receiver(link, home, start, follow)
        if cursor:
            self._with_cursors.add(receiver)
        receiver.join()
        return receiver

    async def commit(self, commit: Commit) -> Committed:
        """All of its steps take effect or none. After ``Refused`` it is none."""
        return await self._commit(commit)

    async def ask(
        self,
        title: str,
        choices: Sequence[str],
        *,
        id: str | None = None,
        subject: str | None = None,
        timeout: float | None = None,
        default: str | None = None,
    ) -> str:
        """Wait for a person to choose, or after ``timeout`` seconds for the ``default`` to stand.

        Raises ``Undecided`` if neither happens. Asking again with the same ``id`` and content gets
        the same decision, and so an answer that was given meanwhile.
        """
        decision = await self.decisions.ask(
            title, choices, id=id, subject=subject, timeout=timeout, default=default, wait=None
        )
        if decision.choice is None:
            raise Undecided(decision.id, decision.status)
        return decision.choice

    async def register(self, instance: str, capability: Mapping[str, Any] | None = None) -> None:
        """Be listed as an agent, with the streams that this relay produces, until it closes."""
        if earlier := self._registrations.pop(instance, None):
            earlier.leave()
        entry = self._registrations[instance] = Registration(
            self._link(), instance, capability or {}
        )
        while not entry.confirmed:
            await entry.wait()


def connect(
    url: str | None = None,
    *,
    token: TokenSource | None = None,
    retry_for: float = RETRY_FOR,
    connect_within: float | None = CONNECT_WITHIN,
    keepalive: float | None = None,
) -> Relay:
    """A relay, to be used with ``async with``.

    ``url`` and ``token`` default to ``TRILANE_URL`` and ``TRILANE_TOKEN``, and then to the server
    on this machine. ``token`` may be a function, async or not. It is asked at each connection, and
    so also when the last token has ended.

    Entering waits up to ``connect_within`` seconds for the server, or with None not at all. After
    that, work that the server's absence holds up for ``retry_for`` seconds fails with
    ``Unreachable``. A connection that is silent for three ``keepalive`` intervals is replaced: by
    default each is a quarter of ``retry_for``, from 1 to 15 seconds.
    """
    if keepalive is None:
        keepalive = min(max(retry_for / 4, 1), KEEPALIVE)
    return Relay(Options(Address(url, token), retry_for, keepalive), connect_within)
