"""The server's log: its two formats, and what keeps secrets and floods out of it."""

import asyncio
import contextlib
import logging
import queue
import threading
import traceback
from typing import Any, Final

from pythonjsonlogger.json import JsonFormatter

from trilane_protocol.text import printable

from ..stdio import STDERR, write_all

log = logging.getLogger(__name__)

#: Above DEBUG, one kind of line is written at most this often in a period, since a peer with no
#: token can cause some.
_LINES: Final = 20
_PERIOD_SECONDS: Final = 10.0
_WAITING_LINES: Final = 10_000
_LAST_SECONDS: Final = 0.5


class _Discreet(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """An exception's message may quote a request, so only its type and place are given."""
        return "".join([*traceback.format_tb(ei[2]), ei[0].__qualname__])


class _Text(_Discreet):
    def formatMessage(self, record: logging.LogRecord) -> str:
        line = printable(super().formatMessage(record))
        omitted = getattr(record, "omitted", 0)
        return f"{line} (and {omitted} such lines before it)" if omitted else line


class _Json(_Discreet, JsonFormatter):
    def __init__(self) -> None:
        names = {"levelname": "level", "name": "logger", "exc_info": "exception"}
        JsonFormatter.__init__(
            self, ["levelname", "name", "message"], rename_fields=names, timestamp="time"
        )


class Throttle(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        #: By place in the code and cause: when its period began, and how many lines came in it.
        self._seen: dict[tuple[object, ...], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno <= logging.DEBUG:
            return True
        kind = record.pathname, record.lineno, getattr(record, "cause", None)
        began, count = self._seen.get(kind, (record.created, 0))
        if not 0 <= record.created - began < _PERIOD_SECONDS:
            if count > _LINES:
                record.omitted = count - _LINES
            began, count = record.created, 0
        self._seen[kind] = began, count + 1
        return count < _LINES


class _Stderr(logging.Handler):
    """Writes in a thread, so that a log that nobody reads drops lines and stops nothing else."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() < _WAITING_LINES:
            self._lines.put(self.format(record))

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            with contextlib.suppress(OSError):
                write_all(STDERR, f"{line}\n".encode(errors="backslashreplace"))

    def close(self) -> None:
        self._lines.put(None)
        self._thread.join(_LAST_SECONDS)
        super().close()


def configure(level: str, as_json: bool) -> None:
    handler = _Stderr()
    handler.setFormatter(_Json() if as_json else _Text("%(asctime)s %(levelname)s %(message)s"))
    handler.addFilter(Throttle())
    number = logging.getLevelNamesMapping()[level.upper()]
    # Libraries stay at WARNING. Below that, some log what they send and receive.
    logging.basicConfig(handlers=[handler], level=max(number, logging.WARNING))
    logging.captureWarnings(True)
    for name in ("trilane", "trilane_store"):
        logging.getLogger(name).setLevel(number)


def loop_fault(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """In place of the loop's own report, which shows the arguments of what failed."""
    log.error("a fault in the event loop", exc_info=context.get("exception"))
