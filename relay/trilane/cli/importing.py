"""``trilane import``."""

import hashlib
import io
import os
import time
from functools import partial
from pathlib import Path
from typing import Any, Final

import click
import msgspec

from trilane_protocol import jsontext
from trilane_protocol.batches import fits
from trilane_protocol.fields import Payload
from trilane_protocol.states import Status

from .. import blocking
from ..client.errors import Refused
from ..stdio import say
from . import sources
from .options import client_options, connect
from .progress import progress_bar
from .sources import Entry, Head

_PIECE_LENGTH: Final = 256 << 10
_PIECE_CHUNKS: Final = 8000
_CLOCKS_DIFFER_SECONDS: Final = 3600


class _Stream:
    """One stream on its way in. After a refusal it takes the rest, and sends nothing."""

    def __init__(self, relay: blocking.Relay, head: Head, prefix: str) -> None:
        self.name, self.failed = prefix + head.stream, False
        self._relay, self._head = relay, head
        described = msgspec.structs.asdict(head)
        # The same stream gets the same key, so an import that broke off can be run again.
        self._place = {
            "stream": self.name,
            "key": hashlib.sha256(jsontext.canonical(described)).hexdigest(),
        }
        self._due = self._stored = head.first_offset
        self._piece: Payload = {}
        self._length = self._latest = self._retimed = 0
        self._horizon = int(1000 * (time.time() + _CLOCKS_DIFFER_SECONDS))
        self._whole = True
        self._status: str | None = None
        properties = {
            "incarnation": head.incarnation if head.attempt_offset < head.first_offset else None,
            "contentType": head.content_type,
            "lifecycle": head.lifecycle,
            "meta": head.meta,
        }
        self._send({"offset": head.first_offset, "createdAt": head.created_at, **properties})
        if self._stored > head.first_offset or self._status not in (None, Status.OPEN):
            say(f"stream {self.name!r} was imported up to offset {self._stored}, and that stays")

    def _send(self, piece: Payload) -> None:
        try:
            if not self.failed:
                reply = self._relay.transfer.write(self._place | piece)
                self._stored, self._status = reply["nextOffset"], reply["status"]
        except Refused as refused:
            say(refused if self.name in str(refused) else f"stream {self.name!r}: {refused}")
            self.failed = True

    def _flush(self) -> None:
        if self._piece:
            self._send(self._piece)
        self._piece, self._length = {}, 0

    def add(self, entry: Entry) -> None:
        if entry.offset != self._due:
            problem = f"offset {entry.offset} comes where {self._due} is due"
            raise click.ClickException(f"stream {self.name!r}: {problem}")
        self._due += entry.erased or 1
        # Retention finds its place by the times, so they must not go back or lie far ahead.
        self._latest = max(self._latest, min(entry.at, self._horizon))
        self._retimed += self._latest != entry.at
        if self._due <= self._stored:
            return
        if entry.chunk and not fits(entry.chunk):
            say(f"stream {self.name!r}: offset {entry.offset} is over 1 MiB, and is left out")
            entry.chunk, entry.erased, self._whole = None, 1, False
        if entry.chunk is None or entry.incarnation is not None:
            self._flush()
        if not self._piece:
            self._piece = {"offset": entry.offset, "incarnation": entry.incarnation}
            self._piece |= {"chunks": [], "times": [], "erased": entry.erased}
        self._piece["times"].append(self._latest)
        if entry.chunk is not None:
            self._piece["chunks"].append(entry.chunk)
            self._length += len(entry.chunk)
        if (
            entry.erased
            or self._length > _PIECE_LENGTH
            or len(self._piece["times"]) == _PIECE_CHUNKS
        ):
            self._flush()

    def break_off(self) -> None:
        self._flush()
        self._send({"offset": self._due, "status": Status.ABANDONED})

    def finish(self) -> bool:
        self._flush()
        head = self._head
        if self._due != head.next_offset:
            problem = f"its chunks end at offset {self._due}, not at {head.next_offset}"
            raise click.ClickException(f"stream {self.name!r}: {problem}; is the file cut short?")
        if self._retimed:
            say(f"stream {self.name!r}: {self._retimed:,} times went back or ahead, and were moved")
        status = Status.ABANDONED if head.status == "open" else head.status
        ending = {"status": status, "exitCode": head.exit_code, "incarnation": head.incarnation}
        self._send({"offset": self._due, **ending})
        return self._whole and not self.failed


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--prefix", default="", help="Put this before each stream's name.")
@client_options
def import_(file: io.BufferedReader, prefix: str, **where: Any) -> int:
    """Make streams from FILE: JSON Lines from `export`, or a database of @nanobpm/agentic.

    Offsets and times are kept. A stream that exists is left alone, unless it is this same import,
    which is then taken up where it broke off. With -, JSON Lines are read from stdin.
    """
    outcomes = {True: 0, False: 0}
    is_database = file.peek().startswith(b"SQLite format 3\0")
    if is_database and not Path(file.name).is_file():
        raise click.ClickException("a database cannot come from a pipe; give its path")
    with connect(**where) as relay, progress_bar(" chunks" if is_database else "B") as progress:
        report = partial(progress, "importing")
        if is_database:
            items = sources.agentic(Path(file.name), report)
        else:
            items = sources.json_lines(file, os.fstat(file.fileno()).st_size, report)
        stream = None
        for item in items:
            if type(item) is Entry and stream:
                stream.add(item)
                continue
            if isinstance(item, Entry):
                raise click.ClickException(
                    "the first line must describe a stream, as `export` does"
                )
            if isinstance(item, Head):
                if stream:
                    outcomes[stream.finish()] += 1
                stream = _Stream(relay, item, prefix)
                continue
            say(f"stream {item.stream!r}: {item.problem}")
            if stream and stream.name == prefix + item.stream:
                stream.break_off()
                stream = None
            outcomes[False] += 1
        if stream:
            outcomes[stream.finish()] += 1
    if not any(outcomes.values()):
        raise click.ClickException("there is no stream in the file")
    say(f"imported {outcomes[True]:,} of {sum(outcomes.values()):,} streams")
    return int(outcomes[False] > 0)
