"""What keeps a worker's command from outliving its lease, whatever happens to the worker."""

import contextlib
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Final

from .. import local
from . import watchdog

#: After a signal we are gone by then, whatever blocks, and at once at another.
_LAST_SECONDS: Final = 15
#: One may come both to us and to our group.
_SAME_SIGNAL_SECONDS: Final = 0.3


def _die(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


class Supervisor:
    def __init__(self, stop: Callable[[], None]) -> None:
        """``stop`` is called at the first signal that asks us to."""
        #: That signal, which is put off until the attempt has been reported.
        self.signal: int | None = None
        self._noted_at = 0.0
        self._stop = stop
        command = [sys.executable, "-I", "-S", watchdog.__file__]
        self._watchdog = subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        )

    def running(self, session: int | None) -> None:
        assert self._watchdog.stdin
        with contextlib.suppress(OSError):
            self._watchdog.stdin.write(f"{session or ''}\n".encode())

    def note(self, number: int) -> None:
        if self.signal is None:
            self.signal, self._noted_at = number, time.monotonic()
            signal.signal(signal.SIGALRM, lambda *_: _die(number))
            signal.alarm(_LAST_SECONDS)
            self._stop()
        elif time.monotonic() - self._noted_at > _SAME_SIGNAL_SECONDS:
            _die(number)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Ctrl-Z is ignored meanwhile, since it would stop the renewals and not the command."""
        numbers = [n for n in local.STOP_SIGNALS if signal.getsignal(n) != signal.SIG_IGN]
        before = {number: signal.signal(number, lambda n, _: self.note(n)) for number in numbers}
        before[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, lambda *_: None)
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            if self.signal:
                signal.raise_signal(self.signal)
