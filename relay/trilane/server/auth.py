"""Who gets in, and the file that holds a generated token."""

import hmac
import logging
import secrets
from collections.abc import Callable, Mapping
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from trilane_store.sqlite.folder import put_in_place

from .. import local
from ..access.keyring import WRONG, Denied, Keyring
from ..access.permits import ROOT, Permit
from .proxies import client_address
from .settings import Settings, StartupError

log = logging.getLogger(__name__)


_LOOPBACK: Final = (IPv4Network("127.0.0.0/8"), IPv6Network("::1"))

#: Gives all the values of a request's header.
Headers = Callable[[str], list[str]]


class Gate:
    def __init__(self, token: str | None, keyring: Keyring, settings: Settings) -> None:
        """With no token, every program on this machine gets in."""
        self.keyring = keyring
        self._token = token and token.encode()
        self._proxies = settings.trusted_proxies
        self._origins = settings.allowed_origins

    def client(self, peer: str, headers: Headers) -> str:
        return client_address(peer, headers("X-Forwarded-For"), self._proxies)

    def admit(self, client: str, headers: Headers, query: Mapping[str, list[str]]) -> Permit:
        """Raises ``Denied``."""
        hosts = [host.lower() for host in headers("Host")]
        origins = [origin.lower() for origin in headers("Origin")]
        others = [origin for origin in origins if origin.partition("://")[2] not in hosts]
        if self._origins is not None and not self._origins.issuperset(others):
            raise Denied("pages of this origin are not allowed")
        parts = (value.partition(" ") for value in headers("Authorization"))
        bearers = [value.strip() for scheme, _, value in parts if scheme.lower() == "bearer"]
        offered = bearers[:1] + query.get("token", [])[:1]
        for token in offered:
            if self._token and hmac.compare_digest(token.encode("utf-8", "replace"), self._token):
                return ROOT
        if scoped := [token for token in offered if token.count(".") == 2]:
            return self.keyring.verify(scoped[-1])
        if self._token:
            raise Denied(WRONG)
        # Any web page can reach a loopback port, but its browser says where it is from. One whose
        # own name has been pointed at this machine gives itself away by that name.
        from_a_page = others or {"cross-site", "same-site"} & set(headers("Sec-Fetch-Site"))
        # Nor may a proxy bring anybody in, whether or not it has been named.
        beyond = client_address(client, headers("X-Forwarded-For"), _LOOPBACK)
        if from_a_page or not local.is_loopback(beyond) or not all(map(_is_local, hosts)):
            raise Denied(WRONG)
        return ROOT


def _is_local(host: str) -> bool:
    try:
        return local.is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def stored_token(path: Path) -> str:
    """The token in a file that only its owner reads, made on first use."""
    try:
        if not path.exists():
            draft = path.with_suffix(".new")
            draft.unlink(missing_ok=True)
            draft.touch(0o600)
            draft.write_text(f"{secrets.token_hex(24)}\n")
            put_in_place(draft, path)
        elif path.stat().st_mode & 0o077:
            path.chmod(0o600)
        token = local.read_token(path)
    except OSError as error:
        raise StartupError(f"cannot keep a token in {path}: {error.strerror}") from error
    if not local.is_token(token):
        raise StartupError(
            f"{path} holds no token ({local.TOKEN_RULE}); delete it to get a new one"
        )
    return token


def publish_token(port: int, path: Path | None) -> None:
    """Let this user's commands find the token file, or with None stop them finding an old one."""
    try:
        link = local.token_link(port)
        link.unlink(missing_ok=True)
        if path:
            link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            link.symlink_to(path.absolute())
    except OSError as error:
        if path:
            log.debug("local commands will need TRILANE_DATA to find the token: %s", error)
