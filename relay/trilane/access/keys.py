"""Signing keys and revocations, as they are stored.

A key is made of a stored secret and the server's own token. So a backup holds no key, and replacing
that token ends every scoped one.
"""

import hashlib
import hmac
import secrets
from typing import Final

from msgspec import Struct

from trilane_protocol import admin
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.fields import Payload
from trilane_protocol.limits import MAX_INTEGER
from trilane_store.model import SIGNING_KEYS, Record
from trilane_store.reader import Reader
from trilane_store.view import View

from ..coordination.tables import Table, milliseconds


class Key(Struct):
    seed: bytes


#: By id. The one in use has no due time, and earlier ones are due when their grace ends.
KEYS: Final = Table(SIGNING_KEYS, Key)
#: By ``token_name`` or "subject NAME": up to which time of issue.
REVOKED: Final = Table("revoked", int)


def secret(record: Record, root: str) -> str:
    return hmac.new(KEYS.value(record).seed, root.encode(), "sha256").hexdigest()


async def in_use(reader: Reader) -> Record | None:
    return next(iter([key async for key in reader.scan(KEYS.name) if key.due_at is None]), None)


async def current(view: View) -> Record:
    """It is made when it is first needed."""
    while not (key := await in_use(view)):
        KEYS.put(view, secrets.token_hex(6), Key(secrets.token_bytes(32)))
    return key


async def signing_key(
    view: View, request: admin.GetSigningKey | admin.RotateSigningKey, root: str
) -> Payload:
    if isinstance(request, admin.RotateSigningKey) and (await current(view)).id == request.replace:
        end = view.now + milliseconds(request.grace)
        async for key in view.scan(KEYS.name):
            if request.grace:
                view.put(KEYS.name, key.id, key.value, min(key.due_at or end, end))
            else:
                view.delete(KEYS.name, key.id)
    key = await current(view)
    return {"key": f"{key.id}.{secret(key, root)}"}


def token_name(id: str) -> str:
    """A hash, in case a secret was taken for an id."""
    return f"token {hashlib.sha256(id.encode('utf-8', 'replace')).hexdigest()}"


async def revoke(view: View, request: admin.Revoke, root: str) -> Payload:
    name = token_name(request.token_id or "")
    if request.subject:
        REVOKED.put(view, f"subject {request.subject}", view.now)
    elif hmac.compare_digest(name, token_name(root)):
        raise Refusal(Code.INVALID, "that is the server's own token; replace it, and restart")
    else:
        REVOKED.put(view, name, MAX_INTEGER, request.until)
    return {}
