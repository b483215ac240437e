"""Who is really calling, when proxies are in between."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address


def _address(text: str) -> IPv4Address | IPv6Address:
    """Proxies may add a port. What follows a percent sign could be any text."""
    text = text.strip()
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    address = ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def client_address(
    peer: str, forwarded_for: Sequence[str], trusted: Sequence[IPv4Network | IPv6Network]
) -> str:
    """The last address on the way here that is not a trusted proxy's.

    Each proxy adds the address that it saw to X-Forwarded-For. Whatever stands before a stranger's
    address was written by that stranger.
    """
    if not (trusted and forwarded_for):
        return peer
    for hop in [peer, *reversed(",".join(forwarded_for).split(","))]:
        try:
            address = _address(hop)
        except ValueError:
            return "unknown"
        if not any(address in network for network in trusted):
            break
    return str(address)
