"""What a caller has been found to be allowed."""

import math
from collections.abc import Iterable
from typing import Final, NamedTuple

from trilane_protocol.states import Right

#: A token that may read this name may read the metrics.
METRICS_NAME: Final = "$metrics"


class Permit(NamedTuple):
    subject: str
    #: In order, and none under another but ``METRICS_NAME``.
    prefixes: tuple[str, ...]
    rights: frozenset[Right]
    #: What can end it. Times are Unix milliseconds.
    key_id: str | None = None
    token_id: str | None = None
    issued_at: float = 0
    expires_at: float = math.inf
    parent_id: str | None = None
    #: If it is only for following one stream.
    only: str | None = None

    def has(self, rights: Iterable[Right]) -> bool:
        """Any of them."""
        return Right.ADMIN in self.rights or not self.rights.isdisjoint(rights)

    def within(self, prefix: str) -> list[str]:
        """The parts of what is under a prefix that it covers."""
        if prefix.startswith(self.prefixes):
            return [prefix]
        own = Right.ADMIN in self.rights
        return [p for p in self.prefixes if p.startswith(prefix) and (own or p[0] != "$")]


def distinct(prefixes: Iterable[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for prefix in sorted(set(prefixes)):
        if prefix == METRICS_NAME or not prefix.startswith(tuple(kept)):
            kept.append(prefix)
    return tuple(kept)


#: Of the server's own token. No scoped token can have its subject.
ROOT: Final = Permit("$root", ("",), frozenset(Right))
