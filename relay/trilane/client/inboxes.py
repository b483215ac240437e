"""Sending to inboxes, and working on them."""

from collections.abc import AsyncIterator, Callable
from typing import Any, Literal

from trilane_protocol.commands import DEFAULT_TTL
from trilane_protocol.fields import Payload

from .commits import NOTHING, Commit, Committing
from .leases import Lease, new_token
from .link import Link
from .values import Message, Receipt, Sent


class Claim(Lease):
    """The lease on one inbox. Messages that are not acked when it ends are there for the next.

    If its block raises, that counts as a failed attempt of each message that is not acked.
    """

    def __init__(self, link: Callable[[], Link], granted: Payload, token: str, ttl: float) -> None:
        super().__init__(link, granted, token, ttl)
        self.inbox: str = granted["inbox"]
        #: The oldest ones. An inbox that was claimed for being interrupted may have none.
        self.messages = list(map(Message.from_wire, granted["messages"]))
        #: Whether the claim before this one lapsed or failed.
        self.interrupted: bool = granted["interrupted"]

    async def ack(self, message: Message, receipt: Any = NOTHING) -> None:
        await self.commit(Commit().ack(message, receipt))

    async def retry(self, message: Message, error: str = "", *, delay: float = 0) -> None:
        await self.commit(Commit().retry(message, error, delay=delay))

    async def receive(self, *, limit: int = 1, wait: float | None = None) -> list[Message]:
        """The oldest messages that are not acked. Empty if none comes within ``wait`` seconds."""
        reply = await self._wait("receive", wait, inbox=self.inbox, token=self.token, limit=limit)
        return list(map(Message.from_wire, reply["messages"]))


class Inboxes(Committing):
    async def send(
        self,
        inbox: str,
        body: Any,
        *,
        id: str | None = None,
        sender: str | None = None,
        max_attempts: int | None = None,
        repeatable: bool = True,
    ) -> Sent:
        """An ``id`` needs a ``sender``, whose repeats of that id are dropped for 7 days."""
        commit = Commit(sender=sender)
        commit.send(inbox, body, id=id, max_attempts=max_attempts, repeatable=repeatable)
        (result,) = (await self._commit(commit)).results
        return Sent(inbox, result["number"], result.get("duplicate", False))

    async def claim(
        self,
        prefix: str | None = None,
        *,
        inbox: str | None = None,
        interrupted: bool = False,
        limit: int = 1,
        ttl: float = DEFAULT_TTL,
        wait: float | None = None,
        holder: str | None = None,
    ) -> Claim | None:
        """Of the unclaimed inboxes under ``prefix``, the one with the oldest message.

        Or that one ``inbox``; or with ``interrupted``, one whose last claim lapsed or failed. It
        comes with up to ``limit`` messages. None if there is none within ``wait`` seconds.
        """
        token = new_token()
        which = {"prefix": prefix, "inbox": inbox, "interrupted": interrupted}
        reply = await self._wait(
            "claim", wait, token=token, limit=limit, ttl=ttl, holder=holder, **which
        )
        return Claim(self._link, reply, token, ttl) if "lease" in reply else None

    async def messages(
        self,
        prefix: str = "",
        state: Literal["queued", "delayed", "poisoned", "in-doubt"] = "queued",
    ) -> AsyncIterator[Message]:
        """Those of the inboxes under ``prefix``, by inbox and number. Looking changes nothing."""
        async for entry in self._entries("list-messages", "messages", prefix=prefix, state=state):
            yield Message.from_wire(entry)

    async def requeue(self, message: Message | Sent) -> None:
        """Give one that is poisoned or in doubt all its attempts again."""
        await self._commit(Commit().requeue(message))

    async def discard(self, message: Message | Sent, receipt: Any = NOTHING) -> None:
        """Ack one that is poisoned or in doubt, which takes no claim."""
        await self._commit(Commit().ack(message, receipt))

    async def receipt(self, message: Message | Sent, *, wait: float | None = None) -> Receipt:
        """Wait until it is acked or set aside, or for ``wait`` seconds, and say how it stands."""
        reply = await self._wait("get-receipt", wait, inbox=message.inbox, number=message.number)
        return Receipt(reply["state"], reply.get("receipt"), reply["error"])
