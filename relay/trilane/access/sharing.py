"""Telling a caller what its token allows, and making a narrower one of it."""

import secrets
from typing import Final

from trilane_protocol import browsing
from trilane_protocol.claims import Claims, sign
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.states import Right
from trilane_store.committer import Committer
from trilane_store.interface import Store
from trilane_store.operations import Procedure

from . import keys
from .permits import ROOT, Permit

#: Of what the server's own token has shared, since no scoped token can have that one's subject.
ROOT_LINKS: Final = "shared-link"


def identity(permit: Permit, now: int) -> Payload:
    return {
        "subject": permit.subject,
        "prefixes": permit.prefixes,
        "rights": sorted(permit.rights),
        "only": permit.only,
        "expiresAt": None if permit is ROOT else int(permit.expires_at),
        "now": now,
    }


async def share(
    store: Store, committer: Committer, request: browsing.Share, permit: Permit, root: str
) -> Payload:
    """It has its maker's key, subject and time of issue, so whatever ends that token ends it."""
    if request.stream.startswith("$"):
        raise Refusal(Code.FORBIDDEN, "the server's own streams cannot be shared")
    if permit.key_id:
        key = await store.record(keys.KEYS.name, permit.key_id)
    elif not (key := await keys.in_use(store)):  # Otherwise this works while writes fail.
        key = await committer.perform(Procedure(keys.current))
        await store.ask_others()
    if key is None:
        raise Refusal(Code.FORBIDDEN, "the token's signing key has been replaced")
    expires_at = int(min(store.now + 1000 * request.ttl, permit.expires_at))
    claims = Claims(
        sub=ROOT_LINKS if permit is ROOT else permit.subject,
        prefixes=[request.stream],
        rights=[Right.READ],
        iat=(store.now if permit is ROOT else permit.issued_at) / 1000,
        exp=expires_at / 1000,
        jti=secrets.token_hex(8),
        exact=True,
        parent=permit.token_id,
    )
    return {"token": sign(claims, key.id, keys.secret(key, root)), "expiresAt": expires_at}
