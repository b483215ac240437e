"""Running a command under a pseudo-terminal, as though it ran in ours."""

import contextlib
import errno
import os
import select
import signal
import termios
import tty
from collections.abc import Iterator, Sequence
from typing import Final

from .spool import Spool
from .stdio import STDERR, STDIN, STDOUT, write_all

_FORWARDED: Final = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_DEFAULT_SIZE: Final = (24, 80)
_READ_BYTES: Final = 1 << 16
#: How much is still read once the command has exited. A child that it left may never stop.
_LAST_BYTES: Final = 1 << 20


def _size() -> tuple[int, int]:
    for descriptor in (STDOUT, STDERR, STDIN):
        with contextlib.suppress(termios.error):
            if all(size := termios.tcgetwinsize(descriptor)):
                return size
    return _DEFAULT_SIZE


def _is_interactive() -> bool:
    """Whether a person's keys are ours to read: not in a pipeline, nor in the background."""
    try:
        return os.isatty(STDOUT) and os.tcgetpgrp(STDIN) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def _signals_as_bytes(numbers: Sequence[int]) -> Iterator[int]:
    """A descriptor from which each of these signals can be read."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    before = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield reader
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        os.close(reader)
        os.close(writer)


@contextlib.contextmanager
def _raw_keys() -> Iterator[None]:
    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(STDIN, termios.TCSADRAIN, before)


class Command:
    def __init__(self, argv: Sequence[str], output: Spool) -> None:
        #: Whether we passed on a signal to stop.
        self.interrupted = False
        self._argv = argv
        self._output = output
        self._mirroring = True
        self._keys = b""

    def run(self) -> int:
        """Copy the command's output to stdout and the spool. Return its code, as a shell would."""
        self._interactive = _is_interactive()
        heeded = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
        with contextlib.ExitStack() as stack:
            self._terminal, far_end = os.openpty()
            stack.callback(os.close, self._terminal)
            # Held open, so that the output ends when the command does and no sooner.
            stack.callback(os.close, far_end)
            os.set_blocking(self._terminal, False)
            termios.tcsetwinsize(far_end, _size())
            if self._interactive:
                termios.tcsetattr(far_end, termios.TCSANOW, termios.tcgetattr(STDIN))
                stack.enter_context(_raw_keys())
            signals = stack.enter_context(
                _signals_as_bytes([*heeded, signal.SIGCHLD, signal.SIGWINCH])
            )
            self._pid = self._spawn(os.ttyname(far_end))
            while (code := self._step(signals)) is None:
                pass
            left = _LAST_BYTES
            while left > 0 and (copied := self._copy_output()):
                left -= copied
            return code

    def _spawn(self, terminal: str) -> int:
        # Opened after setsid, the terminal becomes the command's controlling one. Input that is
        # not a person's goes to it directly, so that it is neither echoed nor edited.
        shared = (STDERR, STDIN) if self._interactive else (STDERR,)
        return os.posix_spawnp(
            self._argv[0],
            list(self._argv),
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, STDOUT, terminal, os.O_RDWR, 0),
                *((os.POSIX_SPAWN_DUP2, STDOUT, descriptor) for descriptor in shared),
            ],
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
        )

    def _step(self, signals: int) -> int | None:
        """Wait for something to happen and deal with it. Return the exit code once there is one."""
        room = self._output.has_room()
        sources = [signals, self._terminal] if room else [signals]
        if self._interactive and not self._keys:
            sources.append(STDIN)
        sinks = [self._terminal] if self._keys else []
        readable, writable, _ = select.select(sources, sinks, [], None if room else 0)
        if self._terminal in readable:
            self._copy_output()
        if STDIN in readable:
            self._read_keys()
        if writable:
            with contextlib.suppress(BlockingIOError):
                self._keys = self._keys[os.write(self._terminal, self._keys) :]
        return self._handle(os.read(signals, 256)) if signals in readable else None

    def _read_keys(self) -> None:
        try:
            self._keys = os.read(STDIN, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            self._keys = b""
        self._interactive = bool(self._keys)

    def _copy_output(self) -> int:
        # A terminal gives 4 KB at a time.
        data = bytearray()
        try:
            while len(data) < _READ_BYTES and (part := os.read(self._terminal, _READ_BYTES)):
                data += part
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EIO):
                raise
        self._output.put(bytes(data))
        if self._mirroring:
            try:
                write_all(STDOUT, bytes(data))
            except OSError as error:
                self._mirroring = False
                if error.errno == errno.EPIPE:
                    self._signal(signal.SIGPIPE)  # As it would have got without us in between.
        return len(data)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)

    def _handle(self, numbers: bytes) -> int | None:
        for number in numbers:
            if number == signal.SIGWINCH:
                termios.tcsetwinsize(self._terminal, _size())
            elif number in _FORWARDED:
                self.interrupted = True
                self._signal(number)
        pid, status = os.waitpid(self._pid, os.WNOHANG)
        if not pid:
            return None
        code = os.waitstatus_to_exitcode(status)
        self.interrupted |= code == -signal.SIGINT
        return code if code >= 0 else 128 - code
