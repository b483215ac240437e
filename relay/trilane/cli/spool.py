"""A queue of bytes in a temporary file, from a command that must not wait to a server that may."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from typing import Final

#: While the reader keeps taking, the writer stays no further ahead than this.
LEAD_BYTES: Final = 4 << 20
#: If the reader takes nothing for this many seconds, the writer runs on, up to the limit.
STALL_SECONDS: Final = 0.5
LIMIT_BYTES: Final = 1 << 30


class Spool:
    """For one writing thread and one reading thread."""

    def __init__(self, limit: int = LIMIT_BYTES) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._limit = limit
        self._changed = threading.Condition()
        self._start = self._end = 0
        self._stalled = self._ended = False
        #: What the file would not take, as on a full disk. The writer waits until it is taken.
        self._overflow = b""

    def has_room(self) -> bool:
        """Whether the writer should go on. Waits a little for that."""
        with self._changed:
            ahead = self._end - self._start > LEAD_BYTES and not self._stalled
            if ahead or self._end >= self._limit or self._overflow:
                self._stalled = not self._changed.wait(STALL_SECONDS)
                return False
            return True

    def put(self, data: bytes) -> None:
        with self._changed:
            with contextlib.suppress(OSError):
                while data and not self._overflow:
                    written = os.pwrite(self._file.fileno(), data, self._end)
                    self._end += written
                    data = data[written:]
            self._overflow += data
            self._changed.notify()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()

    def __iter__(self) -> Iterator[bytes]:
        """Take what was put, until the end. While nothing comes, take b"" now and then."""
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._end or self._overflow or self._ended, STALL_SECONDS
                )
                ended = self._ended
                data = os.pread(self._file.fileno(), 1 << 18, self._start)
                self._start += len(data)
                if self._start == self._end:
                    self._file.truncate(0)
                    self._start = self._end = 0
                    data, self._overflow = data + self._overflow, b""
                self._stalled = False
                self._changed.notify()
            if ended and not data:
                return
            yield data

    def close(self) -> None:
        self._file.close()
