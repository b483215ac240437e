"""Reading a scoped token without its key."""

from typing import Any


def claims_of(token: str) -> dict[str, Any] | None:
    """None if it is no JWT."""
    import jwt  # Slow to import, and few programs get here.

    try:
        return jwt.decode(token, options={"verify_signature": False})
    except (jwt.PyJWTError, ValueError):
        return None
