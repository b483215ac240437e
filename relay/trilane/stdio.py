"""Reading and writing descriptors that another program may have made non-blocking."""

import contextlib
import os
import select
from typing import Final

from trilane_protocol.text import printable

STDIN: Final = 0
STDOUT: Final = 1
STDERR: Final = 2


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def say(message: object) -> None:
    """One line on stderr, in which nothing from a name or a server can act on the terminal."""
    with contextlib.suppress(OSError):
        write_all(STDERR, f"trilane: {printable(str(message))}\n".encode())
