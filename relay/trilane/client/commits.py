"""Putting a commit together, and sending it."""

import secrets
from collections.abc import Iterable
from typing import Any, Final, Literal, Self

from trilane_protocol import jsontext
from trilane_protocol.errors import Code
from trilane_protocol.fields import Payload
from trilane_protocol.limits import MAX_ERROR_LENGTH

from .calls import Caller
from .errors import refusal
from .values import Committed, Message, Sent

NOTHING: Final[Any] = object()


def json_value(value: object) -> Any:
    try:
        return jsontext.exact_copy(value)
    except (ValueError, TypeError, RecursionError) as error:
        raise refusal(Code.INVALID, f"the value cannot be stored as JSON: {error}") from None


class Commit:
    """Steps of which all take effect or none. Each method adds one, and returns the commit.

    With a ``key``, sending the same steps again within 7 days returns the first result. Keys and
    message ids are unique for each ``sender``. The two ids are only noted in ``$commits``.
    """

    def __init__(
        self,
        *,
        key: str | None = None,
        sender: str | None = None,
        correlation_id: str | None = None,
        causation_id: str | None = None,
    ) -> None:
        self.steps: list[Payload] = []
        self.leases: list[Payload] = []
        self.fields: Payload = {
            "key": key,
            "sender": sender,
            "correlationId": correlation_id,
            "causationId": causation_id,
        }

    def _add(self, do: str, content: Payload | None = None, **fields: object) -> Self:
        given = {key: value for key, value in fields.items() if value is not None}
        self.steps.append({"do": do, **given, **(content or {})})
        return self

    def under(self, lease: str, generation: int) -> Self:
        """Fail unless the lease is held, and at this generation."""
        self.leases.append({"lease": lease, "generation": generation})
        return self

    def append(
        self,
        stream: str,
        chunks: str | Iterable[str] = (),
        *,
        offset: int | None = None,
        content_type: str | None = None,
        end: Literal["completed", "failed", "cancelled"] | None = None,
    ) -> Self:
        """With an ``offset``, only if that is the stream's head."""
        texts = [chunks] if isinstance(chunks, str) else list(chunks)
        options = {"offset": offset, "contentType": content_type, "end": end}
        return self._add("append", None, stream=stream, chunks=texts, **options)

    def put(self, collection: str, id: str, value: Any, *, version: int | None = None) -> Self:
        """With a ``version``, only if the record is at it. 0 means that it must not exist."""
        place = {"collection": collection, "record": id, "version": version}
        return self._add("put", {"value": json_value(value)}, **place)

    def merge(self, collection: str, id: str, patch: Any, *, version: int | None = None) -> Self:
        """Set the fields of the patch, at any depth. None removes a field."""
        self.put(collection, id, patch, version=version).steps[-1]["do"] = "merge"
        return self

    def delete(self, collection: str, id: str, *, version: int | None = None) -> Self:
        return self._add("delete", collection=collection, record=id, version=version)

    def move_cursor(
        self, stream: str, cursor: str, offset: int, to: int, *, epoch: int | None = None
    ) -> Self:
        """Only if it is at ``offset``."""
        return self._add(
            "move-cursor", stream=stream, cursor=cursor, offset=offset, to=to, epoch=epoch
        )

    def fail_cursor(self, stream: str, cursor: str, offset: int, error: str = "") -> Self:
        """Note that the chunk at ``offset`` cannot be handled. It then moves only by a reset."""
        error = error[:MAX_ERROR_LENGTH]
        return self._add("fail-cursor", stream=stream, cursor=cursor, offset=offset, error=error)

    def reset_cursor(self, stream: str, cursor: str, to: int | None = None) -> Self:
        """By default to the stream's start."""
        return self._add("reset-cursor", stream=stream, cursor=cursor, to=to)

    def send(
        self,
        inbox: str,
        body: Any,
        *,
        id: str | None = None,
        max_attempts: int | None = None,
        repeatable: bool = True,
    ) -> Self:
        """One that is not ``repeatable`` is set aside as in doubt if its worker is lost."""
        options = {"messageId": id, "maxAttempts": max_attempts}
        return self._add(
            "send", {"body": json_value(body)}, inbox=inbox, repeatable=repeatable, **options
        )

    def ack(self, message: Message | Sent, receipt: Any = NOTHING) -> Self:
        content = None if receipt is NOTHING else {"receipt": json_value(receipt)}
        return self._add("ack", content, inbox=message.inbox, number=message.number)

    def retry(self, message: Message | Sent, error: str = "", *, delay: float = 0) -> Self:
        """Count a failed attempt, and queue it again after ``delay`` seconds if it has more."""
        error = error[:MAX_ERROR_LENGTH]
        return self._add(
            "retry", inbox=message.inbox, number=message.number, error=error, delay=delay
        )

    def requeue(self, message: Message | Sent) -> Self:
        """For one that is poisoned or in doubt. It gets all its attempts again."""
        return self._add("requeue", inbox=message.inbox, number=message.number)


class Committing(Caller):
    async def _commit(self, commit: Commit, *leases: Payload) -> Committed:
        # It needs some key, since it is sent again if the connection breaks before the reply.
        fields = commit.fields | {"key": commit.fields["key"] or secrets.token_urlsafe(12)}
        guards = [*commit.leases, *leases] or None
        reply = await self._call("commit", steps=commit.steps, leases=guards, **fields)
        repeated = bool(commit.fields["key"] and reply.get("repeated"))
        return Committed(reply["offset"], reply["results"], repeated)
