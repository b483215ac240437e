"""What the client raises, and the one place where the server's errors are turned into that."""

from trilane_protocol.errors import Code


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


class Refused(TrilaneError):
    """The request cannot be carried out. ``code`` is the protocol's error code."""

    def __init__(self, message: str, code: str = Code.INVALID) -> None:
        super().__init__(message)
        self.code = code


class Fenced(Refused):
    """A later producer has taken the stream over."""


class NotFound(Refused):
    """There is no such stream."""


class Gap(TrilaneError):
    """The next chunk is not to be had. The stream, at ``epoch``, can be read from ``offset``."""

    def __init__(self, message: str, offset: int = 0, epoch: int | None = None) -> None:
        super().__init__(message)
        self.offset = offset
        self.epoch = epoch


def refusal(code: str, message: str, stream: object = None) -> Refused:
    kinds: dict[str, type[Refused]] = {Code.FENCED: Fenced, Code.NOT_FOUND: NotFound}
    return kinds.get(code, Refused)(f"stream {stream!r}: {message}" if stream else message, code)
