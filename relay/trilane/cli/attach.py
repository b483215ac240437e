"""``trilane attach``."""

import contextlib
import os
import select
import signal
import threading
from typing import Final

import click

from trilane_protocol.errors import Code
from trilane_protocol.states import Status
from trilane_protocol.text import byte_decoder

from .. import blocking
from ..client.errors import Refused, TrilaneError
from ..stdio import STDIN, STDOUT, say, write_all
from . import console
from .options import Count, client_options, connect

_DETACH: Final = b"\x1d"  # Ctrl-]
#: Undoes what a full-screen program may have set: colours, a hidden cursor, mouse and paste modes.
_RESET: Final = b"\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l"


class _Screen(threading.Thread):
    def __init__(self, chunks: blocking.Subscription, doorbell: int) -> None:
        super().__init__(daemon=True)
        self.error: Exception | None = None
        self._chunks = chunks
        self._doorbell = doorbell

    def run(self) -> None:
        try:
            for data in self._chunks.as_bytes():
                write_all(STDOUT, data)
        except (TrilaneError, OSError) as error:
            self.error = error
        finally:
            os.write(self._doorbell, b"\0")


def _type(relay: blocking.Relay, name: str, news: int, keyboard: bool) -> bool:
    """Pass on keys and the window's size until the stream ends, or return False on detaching."""
    decoder, sources, size = byte_decoder(), [news, STDIN], None
    if keyboard:
        relay.resize(name, *(size := console.size()))
    while True:
        readable, _, _ = select.select(sources, [], [])
        numbers = os.read(news, 256) if news in readable else b""
        if 0 in numbers:
            return True
        if keyboard and size != console.size():
            relay.resize(name, *(size := console.size()))
        if STDIN in readable:
            if not (keys := os.read(STDIN, 1 << 14)):
                sources.remove(STDIN)
            keys, detached, _ = keys.partition(_DETACH) if keyboard else (keys, b"", b"")
            if text := decoder.decode(keys):
                relay.send(name, text)
            if detached:
                return False


@click.command()
@click.argument("name")
@click.option(
    "--last",
    type=Count(),
    default=1000,
    metavar="N",
    show_default=True,
    help="Begin by showing this many chunks from before.",
)
@client_options
def attach(name: str, last: int, url: str | None, retry_for: float | None) -> None:
    """Show the stream NAME, and type into it. Ctrl-] detaches, and leaves it running.

    Its producer must take input, as `trilane run --allow-input` does.
    """
    news, doorbell = os.pipe()
    os.set_blocking(doorbell, False)
    with connect(url, retry_for) as relay:
        if not relay.describe(name).input:
            raise click.ClickException(
                f"stream {name!r} takes no input, as `run --allow-input` would; use `tail`"
            )
        chunks = relay.subscribe(name, last=last, lane="interactive")
        screen, keyboard, ended = _Screen(chunks, doorbell), console.has_keyboard(), True
        with contextlib.ExitStack() as stack:
            stack.enter_context(console.signals_as_bytes([signal.SIGWINCH], doorbell))
            if keyboard:
                say(f"attached to {name}; Ctrl-] detaches")
                stack.enter_context(console.raw_keys())
            if os.isatty(STDOUT):
                stack.callback(write_all, STDOUT, _RESET)
            screen.start()
            try:
                ended = _type(relay, name, news, keyboard)
            except Refused as refused:
                if refused.code != Code.ENDED:
                    raise
                screen.join()
        if ended and screen.error:
            raise screen.error
        status = chunks.ending.status if ended and chunks.ending else None
        if status == Status.ABANDONED:
            raise click.ClickException(f"stream {name!r} was abandoned by its producer")
        say(f"stream {name!r} has ended as {status}" if status else "detached")
