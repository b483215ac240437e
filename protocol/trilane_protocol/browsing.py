"""The requests for a person's view: finding streams and places in them, and sharing one."""

from typing import Annotated

from msgspec import Meta

from .commands import Command, Ttl
from .fields import name, name_or_empty
from .limits import MAX_LIST_LENGTH
from .shapes import Count, Integer
from .states import Status


class WhoAmI(Command, kw_only=True):
    op, reply = "whoami", "identity"


class Search(Command, kw_only=True):
    """Streams, the newest first."""

    op, reply = "search", "found"
    checks = {"text": name_or_empty}
    #: Anywhere in the name, whatever the case of its ASCII letters.
    text: str = ""
    status: Status | None = None
    #: Where the last page ended.
    after: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_LIST_LENGTH)] = MAX_LIST_LENGTH


class FindOffset(Command, kw_only=True):
    """Where to start so as to get about so many bytes, whatever the size of the chunks."""

    op, reply = "find-offset", "offset-found"
    checks = {"stream": name}
    stream: str
    bytes: Annotated[int, Meta(ge=1, le=64 << 20)]
    #: The head, unless it is given.
    before: Integer | None = None


class Share(Command, kw_only=True):
    op, reply = "share", "shared"
    checks = {"stream": name}
    stream: str
    ttl: Ttl = 24 * 3600
