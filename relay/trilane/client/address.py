"""Where the server is, and the token to show it."""

import os
from urllib.parse import urlsplit

from trilane_protocol.limits import DEFAULT_PORT, PATH

from .. import local
from .errors import TrilaneError, Unauthorized

DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
_SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}


class Address:
    def __init__(self, url: str | None, token: str | None) -> None:
        try:
            parts = urlsplit((url or os.environ.get("TRILANE_URL") or DEFAULT_URL).strip())
            scheme = _SCHEMES[parts.scheme]
            self._port = parts.port or (443 if scheme == "wss" else 80)
            if not parts.hostname or "@" in parts.netloc:
                raise ValueError
            parts.hostname.encode("idna")
        except (KeyError, ValueError):
            # The URL is not repeated, since it may hold a secret.
            raise TrilaneError(
                f"the server's URL must look like {DEFAULT_URL} or https://HOST/PREFIX; "
                "check TRILANE_URL"
            ) from None
        prefix = parts.path.rstrip("/").removesuffix(PATH)
        self.uri = f"{scheme}://{parts.netloc}{prefix}{PATH}"
        #: Safe to show.
        self.name = f"{parts.scheme}://{parts.netloc}{prefix}"
        self.is_local = local.is_loopback(parts.hostname)
        in_url = local.parse_query(parts.query).get("token", [""])[0]
        self._token = (token or in_url or os.environ.get("TRILANE_TOKEN", "")).strip()

    def token(self) -> str | None:
        """Asked for at each attempt, since a local server may not have made its token yet."""
        token = self._token or (local.find_token(self._port) if self.is_local else None)
        if token and not local.is_token(token):
            raise Unauthorized(f"the token cannot be used: {local.TOKEN_RULE}; check TRILANE_TOKEN")
        return token or None
