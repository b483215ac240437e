"""Who gets in, and the file that holds a generated token."""

import hmac
import logging
import os
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from .. import local
from .settings import StartupError

log = logging.getLogger(__name__)


class Gate:
    def __init__(self, token: str | None) -> None:
        """With no token, every program on this machine gets in."""
        self._token = token and token.encode()

    def admits(
        self, authorizations: list[str], query_tokens: list[str], origins: list[str]
    ) -> bool:
        if not self._token:
            # Any web page can reach a loopback port, but must say where it is from.
            return all(map(_is_local_origin, origins))
        headers = (value.partition(" ") for value in authorizations)
        bearers = [value.strip() for scheme, _, value in headers if scheme.lower() == "bearer"]
        return any(
            hmac.compare_digest(offered.encode("utf-8", "replace"), self._token)
            for offered in bearers + query_tokens[:1]
        )


def _is_local_origin(origin: str) -> bool:
    try:
        return local.is_loopback(urlsplit(origin).hostname or "")
    except ValueError:
        return False


def stored_token(path: Path) -> str:
    """The token in a file that only its owner reads, made on first use."""
    try:
        if not path.exists():
            draft = path.with_suffix(".new")
            draft.unlink(missing_ok=True)
            draft.touch(0o600)
            with draft.open("w") as file:
                print(secrets.token_hex(24), file=file, flush=True)
                os.fsync(file.fileno())
            draft.rename(path)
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
            log.info("local commands will need TRILANE_DATA to find the token: %s", error)
