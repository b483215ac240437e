"""What pages of other origins may ask, and what no page may do with a stream."""

from collections.abc import Sequence
from typing import Final

from trilane_protocol.errors import Code, Refusal

from .failures import Header
from .parsing import Headers
from .replies import Reply

METHODS: Final = b"GET, HEAD, POST, PUT, DELETE, OPTIONS"

#: Tokens are never cookies, so no request has credentials in CORS's sense, and wildcards hold.
_EXPOSED: Final = b"access-control-expose-headers", b"*"
_PREFLIGHT: Final = (
    (b"access-control-allow-methods", METHODS),
    (b"access-control-allow-headers", b"Authorization, *"),
    (b"access-control-max-age", b"7200"),
)
#: By Sec-Fetch-Dest. A Content-Security-Policy that trusts this origin would trust any stream.
_CODE: Final = frozenset(
    b"script style worker sharedworker serviceworker audioworklet paintworklet xslt".split()
)


def sharing(origin: bytes | None, allowed: frozenset[str] | None) -> Sequence[Header]:
    """The headers that let a page read a response. The gate decides whether it gets in."""
    if allowed is None:
        return (b"access-control-allow-origin", b"*"), _EXPOSED
    if origin and origin.decode("latin-1").lower() in allowed:
        return (b"access-control-allow-origin", origin), _EXPOSED, (b"vary", b"Origin")
    return ((b"vary", b"Origin"),)


def preflight() -> Reply:
    return Reply(204, [*_PREFLIGHT, (b"allow", METHODS)])


def check_purpose(headers: Headers) -> None:
    if headers.get(b"sec-fetch-dest") in _CODE:
        raise Refusal(Code.FORBIDDEN, "a stream is not served as a script or a style sheet")
