"""Telling a caller what its token allows, and making a narrower one of it."""

import secrets
from typing import Final

import jwt
import msgspec

from trilane_protocol import browsing
from trilane_protocol.claims import ALGORITHM, AUDIENCE, Claims
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.states import Right
from trilane_store.view import View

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


async def share(view: View, request: browsing.Share, permit: Permit, root: str) -> Payload:
    """It has its maker's key, subject and time of issue, so whatever ends that token ends it."""
    if request.stream.startswith("$"):
        raise Refusal(Code.FORBIDDEN, "the server's own streams cannot be shared")
    key = await (
        view.record(keys.KEYS.name, permit.key_id) if permit.key_id else keys.current(view)
    )
    if key is None:
        raise Refusal(Code.FORBIDDEN, "the token's signing key has been replaced")
    expires_at = int(min(view.now + 1000 * request.ttl, permit.expires_at))
    claims = Claims(
        sub=ROOT_LINKS if permit is ROOT else permit.subject,
        prefixes=[request.stream],
        rights=[Right.READ],
        iat=(view.now if permit is ROOT else permit.issued_at) / 1000,
        exp=expires_at / 1000,
        jti=secrets.token_hex(8),
        exact=True,
        parent=permit.token_id,
    )
    fields = msgspec.to_builtins(claims) | {"aud": AUDIENCE}
    token = jwt.encode(fields, keys.secret(key, root), ALGORITHM, {"kid": key.id})
    return {"token": token, "expiresAt": expires_at}
