"""What a scoped token says. It is a JWT, signed with HS256 under the key that ``kid`` names."""

from base64 import urlsafe_b64encode
from typing import Annotated, Final

from msgspec import Meta, Struct, to_builtins

from .fields import is_name
from .states import Right

ALGORITHM: Final = "HS256"
AUDIENCE: Final = "trilane"
MAX_PREFIXES: Final = 16


def is_subject(text: str) -> bool:
    """The server's own names have a dollar sign, and so has the name of a subject's own cursor."""
    return is_name(text) and "$" not in text


class Claims(Struct, omit_defaults=True):
    sub: str
    prefixes: Annotated[list[str], Meta(min_length=1, max_length=MAX_PREFIXES)]
    rights: Annotated[list[Right], Meta(min_length=1)]
    #: In seconds since 1970.
    iat: Annotated[float, Meta(ge=0, le=1e11)]
    exp: Annotated[float, Meta(ge=0, le=1e11)]
    jti: str | None = None
    #: Whether its one prefix is a stream's whole name, and following that stream is all it allows.
    exact: bool = False
    #: The id of the token that shared it, whose revocation ends it too.
    parent: str | None = None

    def __post_init__(self) -> None:
        if not is_subject(self.sub):
            raise ValueError("a subject is a name with no control character or $")
        if self.exact and len(self.prefixes) > 1:
            raise ValueError("an exact token has one name")
        if not all(prefix == "" or is_name(prefix) for prefix in self.prefixes):
            raise ValueError("a prefix is at most 512 bytes, with no control character")


def jwk(secret: str) -> dict[str, str]:
    """The text of a key's secret as a JSON Web Key."""
    return {
        "kty": "oct",
        "alg": ALGORITHM,
        "k": urlsafe_b64encode(secret.encode()).decode().rstrip("="),
    }


def sign(claims: Claims, key_id: str, secret: str) -> str:
    import jwt  # Slow to import, and few programs get here.

    fields = to_builtins(claims) | {"aud": AUDIENCE}
    return jwt.encode(fields, jwt.PyJWK(jwk(secret)), ALGORITHM, {"kid": key_id})
