"""What keeps a worker's command from outliving its lease, whatever happens to the worker."""

import contextlib
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator

from .. import local
from . import watchdog


class Supervisor:
    def __init__(self, stop: Callable[[], None]) -> None:
        """``stop`` is called at the first signal that asks us to."""
        #: That signal, which is put off until the attempt has been reported.
        self.signal: int | None = None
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
            self.signal = number
            self._stop()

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
