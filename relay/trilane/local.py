"""Where a server keeps its data and token, and how a client on the same machine finds them."""

import ipaddress
import os
import re
import signal
from pathlib import Path
from typing import Final
from urllib.parse import parse_qs

STOP_SIGNALS: Final = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
TOKEN_FILE: Final = "token"
TOKEN_RULE: Final = "a token is printable ASCII with no spaces"


def is_token(text: str) -> bool:
    """Whether it can travel in a header unchanged."""
    return re.fullmatch("[!-~]+", text) is not None


def parse_query(query: str) -> dict[str, list[str]]:
    """A URL's query, with plus signs kept: a token may hold one, and never a space."""
    return parse_qs(query.replace("+", "%2B"), keep_blank_values=True)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def default_data() -> Path:
    import platformdirs  # Slow to import, and most commands never get here.

    return platformdirs.user_data_path("trilane")


def token_link(port: int) -> Path:
    """A link to the token of the server that last took this port, wherever its data is."""
    import platformdirs

    return platformdirs.user_state_path("trilane") / f"token-{port}"


def read_token(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace").strip()


def find_token(port: int) -> str | None:
    data = Path(os.environ.get("TRILANE_DATA") or default_data())
    for path in (token_link(port), data / TOKEN_FILE):
        try:
            return read_token(path)
        except OSError:
            continue
    return None
