"""What the client raises, and the one place where the server's errors are turned into that."""

from trilane_protocol.errors import Code
from trilane_protocol.fields import Payload


class TrilaneError(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(message)
        #: From a producer: the chunks written to it that the server has not confirmed, in order.
        #: The first of them may be stored all the same, if only their ack was lost.
        self.unconfirmed: list[str] = []

    def __str__(self) -> str:
        message = super().__str__()
        if not self.unconfirmed:
            return message
        count = len(self.unconfirmed)
        size = sum(len(chunk.encode("utf-8", "replace")) for chunk in self.unconfirmed)
        chunks = "1 chunk" if count == 1 else f"{count:,} chunks"
        return f"{message} (not stored, or not confirmed: {chunks}, {size:,} bytes)"


class Unreachable(TrilaneError):
    """The server could not be reached, or could not do the work, for as long as was allowed."""


class Unauthorized(TrilaneError):
    """The token is missing or wrong."""


class Closed(TrilaneError):
    """Our own side closed the relay, or ended the producer, before this was done."""


class Cancelled(TrilaneError):
    """Somebody has cancelled the stream that was being produced, or the run of a task."""

    stream: str | None = None


class Undecided(TrilaneError):
    """A decision was settled with no choice. Its ``status`` is ``cancelled`` or ``expired``."""

    def __init__(self, id: str, status: str) -> None:
        how = "was cancelled" if status == "cancelled" else "got no answer by its deadline"
        super().__init__(f"decision {id!r} {how}")
        self.status = status


class Refused(TrilaneError):
    """The request cannot be carried out. ``code`` is the protocol's error code."""

    def __init__(self, message: str, code: str = Code.INVALID) -> None:
        super().__init__(message)
        self.code = code
        #: The error as it was on the wire. For a commit, ``step`` is the refused step's index.
        self.details: Payload = {}


class Conflict(Refused):
    """Things are not as the request expected. It has changed nothing."""

    @property
    def offset(self) -> int | None:
        """Where the stream's head, or the cursor, really is."""
        return self.details.get("offset")

    @property
    def version(self) -> int | None:
        """The record's real version."""
        return self.details.get("version")


class Fenced(Refused):
    """A later producer has taken the stream over, or a lease has been lost."""


class NotFound(Refused):
    """There is no such stream, message or blob."""


class Gap(TrilaneError):
    """The next chunk is not to be had. The stream, at ``epoch``, can be read from ``offset``."""

    def __init__(self, message: str, offset: int = 0, epoch: int | None = None) -> None:
        super().__init__(message)
        self.offset = offset
        self.epoch = epoch


_KINDS: dict[str, type[Refused]] = {
    Code.CONFLICT: Conflict,
    Code.FENCED: Fenced,
    Code.NOT_FOUND: NotFound,
}


def refusal(code: str, message: str, stream: object = None) -> Refused:
    return _KINDS.get(code, Refused)(f"stream {stream!r}: {message}" if stream else message, code)
