"""What an operator can set."""

from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

from trilane_protocol.limits import DEFAULT_PORT

from ..core.hub import Bounds


class StartupError(Exception):
    """The server cannot start as it was asked to. The message says what to change."""


@dataclass(frozen=True)
class Settings:
    data: Path
    #: The URL of a PostgreSQL database, which takes the place of the data folder.
    store: str | None = field(default=None, repr=False)
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    #: Without one, the token in the data folder is used, and made if need be.
    token: str | None = field(default=None, repr=False)
    no_auth: bool = False
    #: Seconds between pings. A peer that is silent for three of them is dropped.
    keepalive: float = 15.0
    #: Seconds that a producer may be gone before its stream is abandoned.
    abandon_after: float = 60.0
    #: Seconds from an ephemeral stream's ending until it is deleted.
    ephemeral_for: float = 24 * 3600.0
    #: Seconds that a long-poll waits for something to send.
    long_poll_timeout: float = 20.0
    #: The origins, beside the server's own, whose pages may use a token. None means any.
    allowed_origins: frozenset[str] | None = None
    max_connections: int = 20_000
    #: Only these are believed when they say whom they forward for.
    trusted_proxies: tuple[IPv4Network | IPv6Network, ...] = ()
    #: Whether the metrics can be read without a token.
    open_metrics: bool = False
    bounds: Bounds = field(default_factory=Bounds)
