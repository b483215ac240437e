"""The Durable Streams reference server, file-backed and with its defaults. It speaks only HTTP."""

import json
import subprocess
from pathlib import Path

from ..http import Client
from .system import System

_INTEROP = Path(__file__).parents[2] / "interop"
_PACKAGE = _INTEROP / "node_modules/@durable-streams/server/package.json"


class Reference(System):
    name = "Reference"
    program = "node"
    install = "apt-get install nodejs npm && make interop"
    ack = "appended to the stream's file and fdatasynced, then its offset committed to LMDB"
    token = None

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.url = f"http://127.0.0.1:{self.port}"

    @classmethod
    def path(cls) -> str | None:
        return super().path() if _PACKAGE.exists() else None

    @classmethod
    def version(cls) -> str:
        node = subprocess.check_output([cls.path(), "--version"], text=True).strip("v\n")
        return f"{json.loads(_PACKAGE.read_bytes())['version']} on Node {node}"

    def command(self) -> list[str]:
        return [self.path(), str(_INTEROP / "reference.js"), str(self.port), str(self.data)]

    async def greet(self) -> None:
        (await Client.to(self)).close()  # It listens only once it has recovered its streams.
