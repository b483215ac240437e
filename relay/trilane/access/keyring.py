"""Telling a good scoped token from a bad one, at first and for as long as it is in use."""

import asyncio
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Final, Self

import jwt
import msgspec

from trilane_protocol.claims import ALGORITHM, AUDIENCE, Claims, jwk
from trilane_protocol.states import Right
from trilane_store.interface import Store
from trilane_store.model import Change, Record, Written

from . import keys
from .keys import KEYS, REVOKED
from .permits import ROOT, Permit, distinct

#: The store's clock may be set, and the loop's does not count a machine's sleep.
_LONGEST_SECONDS: Final = 60.0
_CLOCK_LEEWAY_SECONDS: Final = 5
WRONG: Final = "the token is missing or wrong"


class Denied(Exception):
    """Its message is for the caller."""


class Keyring:
    def __init__(self, store: Store, root: str) -> None:
        """Use ``load``."""
        self._store = store
        self._root = root
        #: By id, each key with the end of its grace.
        self._keys: dict[str, tuple[str, int | None]] = {}
        self._revoked: dict[str, int] = {}
        self._loading: list[Written] | None = None
        #: By whom to tell that it has ended, each permit that is in use.
        self._live: dict[Callable[[str], None], tuple[Permit, asyncio.TimerHandle]] = {}
        # Over HTTP a token comes with every request.
        self._decoded = lru_cache(maxsize=4096)(self._decode)
        store.watch(self._committed)

    @classmethod
    async def load(cls, store: Store, root: str) -> Self:
        keyring = cls(store, root)
        # What another node writes meanwhile may be newer than a page, and so must come after it.
        meanwhile: list[Written] = []
        keyring._loading = meanwhile
        for collection in (KEYS.name, REVOKED.name):
            async for record in store.scan(collection):
                keyring._take({collection: {record.id: record}})
        keyring._loading = None
        for written in meanwhile:
            keyring._take(written)
        return keyring

    def _committed(self, _: Collection[Change], written: Written) -> None:
        if KEYS.name not in written and REVOKED.name not in written:
            return
        if self._loading is None:
            self._take(written)
        else:
            self._loading.append(written)

    def _take(self, written: Written) -> None:
        self._decoded.cache_clear()
        record: Record | None
        for id, record in written.get(KEYS.name, {}).items():
            self._keys.pop(id, None)
            if record:
                self._keys[id] = keys.secret(record, self._root), record.due_at
        for id, record in written.get(REVOKED.name, {}).items():
            self._revoked.pop(id, None)
            if record:
                self._revoked[id] = REVOKED.value(record)
        for ended, (permit, _timer) in list(self._live.items()):
            if self.fault(permit):
                self._review(ended)

    def verify(self, token: str) -> Permit:
        permit = self._decoded(token)
        if fault := self.fault(permit):
            raise Denied(fault)
        return permit

    def _decode(self, token: str) -> Permit:
        try:
            key_id = jwt.get_unverified_header(token).get("kid")
            if key_id not in self._keys:
                raise Denied(WRONG)
            # Times are compared here, with the store's clock.
            options: jwt.types.Options = {"verify_exp": False, "verify_iat": False}
            key = jwt.PyJWK(jwk(self._keys[key_id][0]))
            found = jwt.decode(token, key, [ALGORITHM], options, audience=AUDIENCE)
            claims = msgspec.convert(found, Claims)
        except msgspec.ValidationError as error:
            raise Denied("the token's claims are not as they must be") from error
        except (jwt.PyJWTError, ValueError, RecursionError) as error:
            raise Denied(WRONG) from error
        # Such a token would escape a revocation of its subject.
        if 1000 * (claims.iat - _CLOCK_LEEWAY_SECONDS) > self._store.now:
            raise Denied("the token's iat is in the future; check the clock where it was made")
        rights = frozenset(claims.rights)
        return Permit(
            claims.sub,
            distinct(claims.prefixes),
            rights & {Right.READ} if claims.exact else rights,
            key_id,
            claims.jti,
            1000 * claims.iat,
            1000 * claims.exp,
            claims.parent,
            claims.prefixes[0] if claims.exact else None,
        )

    def fault(self, permit: Permit) -> str | None:
        if permit is ROOT:
            return None
        now, revoked = self._store.now, self._revoked
        if now >= permit.expires_at:
            return "the token has expired"
        if permit.key_id not in self._keys or now >= (self._keys[permit.key_id][1] or now + 1):
            return "the token's signing key has been replaced"
        ids = filter(None, (permit.token_id, permit.parent_id))
        names = f"subject {permit.subject}", *map(keys.token_name, ids)
        if any(int(permit.issued_at) <= revoked.get(name, -1) for name in names):
            return "the token has been revoked"
        return None

    def follow(self, permit: Permit, ended: Callable[[str], None]) -> None:
        """Call ``ended`` with the cause once the permit is no longer good."""
        if permit is not ROOT:
            delay = min((permit.expires_at - self._store.now) / 1000, _LONGEST_SECONDS)
            self._live[ended] = (
                permit,
                asyncio.get_running_loop().call_later(delay, self._review, ended),
            )

    def unfollow(self, ended: Callable[[str], None]) -> None:
        if entry := self._live.pop(ended, None):
            entry[1].cancel()

    def _review(self, ended: Callable[[str], None]) -> None:
        permit = self._live[ended][0]
        self.unfollow(ended)
        if fault := self.fault(permit):
            ended(fault)
        else:
            self.follow(permit, ended)
