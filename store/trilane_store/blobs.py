"""Blobs: bytes of any size up to a limit, addressed by their SHA-256.

They are kept in parts, as records, so every backend has them and no commit is ever large. Parts
belong to an upload, which becomes a blob once the server has hashed it, or is removed after a day.
Each upload files its blob under a name, which decides who may fetch it.
"""

import hashlib
from collections.abc import Sequence
from typing import Final, NamedTuple

from trilane_protocol import jsontext
from trilane_protocol.errors import Code, Refusal
from trilane_protocol.limits import BLOB_PART_BYTES

from .errors import Damaged
from .model import Record
from .reader import Reader
from .view import View

BLOBS: Final = "blobs"
UPLOADS: Final = "blob-uploads"
_NAMES: Final = "blob-names"
_PARTS: Final = "blob-parts"
_UPLOAD_MS: Final = 24 * 3600 * 1000
_PARTS_PER_STEP: Final = 4


class Blob(NamedTuple):
    upload: str
    size: int


def _part_id(upload: str, part: int) -> str:
    return f"{upload}\n{part:05}"


async def find(reader: Reader, sha256: str) -> Blob | None:
    record = await reader.record(BLOBS, sha256)
    return Blob(*jsontext.loads(record.value)) if record else None


async def find_under(reader: Reader, sha256: str, prefixes: Sequence[str]) -> Blob | None:
    for prefix in prefixes:
        if await reader.records(_NAMES, sha256 + prefix, "", 1):
            return await find(reader, sha256)
    return None


async def find_filed(reader: Reader, sha256: str, name: str) -> Blob | None:
    return await find(reader, sha256) if await reader.record(_NAMES, sha256 + name) else None


async def remove(view: View, sha256: str) -> str:
    """Return its upload, which is then due."""
    if (blob := await find(view, sha256)) is None:
        raise Refusal(Code.NOT_FOUND, "there is no blob with that SHA-256")
    for name in await view.records(_NAMES, sha256, "", 1 << 30):
        view.delete(_NAMES, name.id)
    view.delete(BLOBS, sha256)
    view.put(UPLOADS, blob.upload, b"going", view.now)
    return blob.upload


async def read_part(reader: Reader, blob: Blob, part: int) -> bytes:
    if part and part * BLOB_PART_BYTES >= blob.size:
        raise Refusal(Code.NOT_FOUND, "the blob has no such part")
    if record := await reader.record(_PARTS, _part_id(blob.upload, part)):
        return record.value
    raise Damaged(f"part {part} of a blob is missing")


async def put_part(view: View, upload: str, part: int, content: bytes) -> None:
    """Parts never change once they are there, so the hash that was checked stays true."""
    state = await view.record(UPLOADS, upload)
    if (stored := await view.record(_PARTS, _part_id(upload, part))) and stored.value == content:
        return
    if stored or (state and state.value):
        raise Refusal(Code.CONFLICT, "this upload is over, or has another such part; begin anew")
    view.put(_PARTS, _part_id(upload, part), content)
    view.put(UPLOADS, upload, b"", view.now + _UPLOAD_MS)


async def measure(reader: Reader, upload: str, sha256: str) -> int:
    """The size of an upload, whose parts must be full but for the last, and have this hash."""
    digest, size, after = hashlib.sha256(), 0, ""
    while parts := await reader.records(_PARTS, f"{upload}\n", after, _PARTS_PER_STEP):
        for part in parts:
            if size % BLOB_PART_BYTES or part.id != _part_id(upload, size // BLOB_PART_BYTES):
                raise Refusal(Code.INVALID, "a part of the upload is missing or short")
            digest.update(part.value)
            size += len(part.value)
        after = parts[-1].id
    if not after or digest.hexdigest() != sha256:
        raise Refusal(Code.INVALID, "the parts that were uploaded do not have this SHA-256")
    return size


async def finish(view: View, upload: str, sha256: str, size: int, name: str) -> None:
    view.put(_NAMES, sha256 + name, b"")
    blob, state = await find(view, sha256), await view.record(UPLOADS, upload)
    if blob is None:
        if state is None or state.value:
            raise Refusal(Code.CONFLICT, "this upload is over; begin anew")
        view.put(BLOBS, sha256, jsontext.dumps([upload, size]))
        view.put(UPLOADS, upload, b"kept")
    elif state and not state.value:
        view.put(UPLOADS, upload, b"going", view.now)


async def expire(view: View, upload: Record) -> None:
    """Remove some of an upload that is due. It stays due until nothing is left."""
    parts = await view.records(_PARTS, f"{upload.id}\n", "", _PARTS_PER_STEP)
    for part in parts:
        view.delete(_PARTS, part.id)
    if len(parts) < _PARTS_PER_STEP:
        view.delete(UPLOADS, upload.id)
    else:
        view.put(UPLOADS, upload.id, b"going", upload.due_at)
