"""Our own terminal: its size and its keys, and signals as bytes to wait for beside them."""

import contextlib
import os
import signal
import termios
import tty
from collections.abc import Iterator, Sequence
from typing import Final

from ..stdio import STDERR, STDIN, STDOUT

_DEFAULT_SIZE: Final = (24, 80)


def size() -> tuple[int, int]:
    for descriptor in (STDOUT, STDERR, STDIN):
        with contextlib.suppress(termios.error):
            if all(size := termios.tcgetwinsize(descriptor)):
                return size
    return _DEFAULT_SIZE


def has_keyboard() -> bool:
    """Whether stdin is a terminal, and we are in its foreground."""
    try:
        return os.tcgetpgrp(STDIN) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def signals_as_bytes(numbers: Sequence[int], writer: int) -> Iterator[None]:
    """Have each of these signals written to a non-blocking descriptor, and do nothing else."""
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    before = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)


@contextlib.contextmanager
def raw_keys() -> Iterator[None]:
    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)
    if not os.isatty(STDOUT):  # Whatever we are piped into may be writing lines to the terminal.
        mode = termios.tcgetattr(STDIN)
        mode[tty.OFLAG] = before[tty.OFLAG]
        termios.tcsetattr(STDIN, termios.TCSANOW, mode)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(STDIN, termios.TCSADRAIN, before)
