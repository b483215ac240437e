"""Keeping the values of secret-looking variables out of a command's output."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Final
from urllib.parse import unquote

#: Shorter values would be found all over ordinary output.
MIN_BYTES: Final = 6

#: A name that has one of the first anywhere, or ends a word with one of the second, or has one of
#: the third as a whole word.
_SECRET_NAME: Final = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|SSHPASS"
    r"|(?:TOKEN|KEY)S?(?![A-Z])"
    r"|(?<![A-Z])(?:PASS|PW|PAT|AUTH|AUTHORIZATION|COOKIE|DSN|JWT|BEARER|WEBHOOK)(?![A-Z])"
    r"|_PWD$"
)
#: Settings about secrets, whose values are ordinary words and numbers.
_SETTING_NAME: Final = re.compile(
    r"_(?:MODE|TYPE|METHOD)$|^GIT_CONFIG_KEY_|(?<![A-Z])MAX_(?:[A-Z]+_)?TOKENS?$"
)
#: Each finds a secret within any value. They are apart because what they find may overlap.
_IN_VALUE: Final = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"://[^/:@\s]*:([^/\s]+)@",
        r"://[^/:@\s]*:(?!\d+/)([^@\s]+)@",  # Digits and a slash are a port.
        r"://([^/:@\s]{20,})@",
        r"(?:password|passwd|pwd|secret|token|(?<!\w-)key|(?:api|access)-key|\bsig)"
        r"\s*=\s*['\"]?([^&;#'\"\s]+)",
        r"\bBearer +(\S{16,})",
    )
]
#: The rest of one is no secret, and would hold back all output that ends in an e.
_SIGNATURE: Final = re.compile(r"eyJ[\w-]+\.[\w-]+\.([\w-]{16,})")
_MIN_LINE_LENGTH: Final = 16
_WORDS: Final = ("enabled", "disabled", "default", "required", "optional")


def _is_path(value: str) -> bool:
    try:
        return value.startswith("/") and Path(value).exists()
    except (OSError, ValueError):
        return False


def _secrets_in(name: str, value: str, named: bool) -> Iterator[str]:
    looks_secret = _SECRET_NAME.search(name.upper()) and not _SETTING_NAME.search(name.upper())
    if named or (looks_secret and value.lower() not in _WORDS and not _is_path(value)):
        jwt = _SIGNATURE.fullmatch(value := value.strip())
        yield jwt[1] if jwt and not named else value
        # A key of many lines is often printed with other line ends, or in part.
        lines = map(str.strip, value.splitlines() if "\n" in value else ())
        yield from (s for s in lines if len(s) >= _MIN_LINE_LENGTH and not s.startswith("-----"))
    for part in (part for pattern in _IN_VALUE for part in pattern.findall(value)):
        if not _is_path(part):
            yield from (part, unquote(part))


def secrets_of(environment: Mapping[str, str], also: Collection[str]) -> dict[bytes, str]:
    """By each value as a terminal would show it, its variable."""
    found: dict[bytes, str] = {}
    for name, value in environment.items():
        for secret in map(os.fsencode, _secrets_in(name, value, name in also)):
            if len(secret) >= (1 if name in also else MIN_BYTES):
                found |= dict.fromkeys((secret, secret.replace(b"\n", b"\r\n")), name)
    return found


class Masker:
    """Holds back what may be the start of a secret, until what follows shows whether it is."""

    def __init__(self, secrets: Mapping[bytes, str], eager: int = 0) -> None:
        """It passes a start of up to ``eager`` bytes at once, and masks only the rest."""
        self._masks = {value: os.fsencode(f"[masked {name}]") for value, name in secrets.items()}
        self._eager = eager
        self._held = b""
        #: How much of that has been passed on or masked already.
        self._done = 0
        self._masked_to = 0

    def _undecided_from(self, text: bytes) -> int:
        earliest = len(text)
        for secret in self._masks:
            at = max(len(text) - len(secret), -1)
            while (at := text.find(secret[0], at + 1, earliest)) >= 0:
                if secret.startswith(text[at:]):
                    earliest = at
        return earliest

    def feed(self, data: bytes, final: bool = False) -> bytes:
        text, done = self._held + data, self._done
        parts: list[bytes] = []
        cut = len(text) if final else self._undecided_from(text)
        spans = []
        for secret, mask in self._masks.items():
            at = -1
            while (at := text.find(secret, at + 1)) >= 0:
                spans.append((at, -len(secret), mask))
        # If one that is held back is whole already, nothing of it may be passed on eagerly.
        end = (
            len(text) if len(text) - cut <= self._eager and all(s[0] < cut for s in spans) else cut
        )
        for start, negative_length, mask in sorted(spans):
            if start < cut and start - negative_length > done:
                if start >= self._masked_to:  # Those that overlap get one mask.
                    parts += text[done:start], mask
                done = self._masked_to = start - negative_length
        parts.append(text[done:end])
        self._held, self._done = text[cut:], max(done, end) - cut
        self._masked_to -= cut
        return b"".join(parts)
