"""Kills a worker's command if the worker dies. It is a script, and imports nothing of ours.

Each line on its stdin is the session of the command that is running now, or empty if none is.
"""

import contextlib
import os
import signal
import sys
from pathlib import Path


def groups_in_session(leader: int) -> set[int]:
    """Only Linux lists them. One that has left for a session of its own means to outlive us."""
    groups = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(process.name)) == leader:
                groups.add(os.getpgid(int(process.name)))
    return groups


if __name__ == "__main__":
    last = ""
    for line in sys.stdin:
        last = line.strip()
    for group in {int(last), *groups_in_session(int(last))} if last else ():
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
