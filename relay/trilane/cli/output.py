"""What commands that list print: a row for people, or with --json an object, for each entry."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from trilane_protocol import jsontext
from trilane_protocol.text import printable

from ..stdio import STDOUT, write_all


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


def as_json(entry: Any) -> bytes:
    """A named tuple as a line, with its fields named and its times given as on the wire."""
    fields = {
        _camel(name): round(1000 * value.timestamp()) if isinstance(value, datetime) else value
        for name, value in entry._asdict().items()
    }
    return jsontext.dumps(fields) + b"\n"


def compact(value: object) -> str:
    return jsontext.dumps(value).decode()


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone().strftime("%Y-%m-%d %H:%M:%S")
    return "-" if value is None else printable(str(value))


def table(layout: str, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> bool:
    """Print the rows as they come, and say whether there were any."""
    start = layout.format(*heading) + "\n"
    for row in rows:
        write_all(STDOUT, f"{start}{layout.format(*map(_cell, row))}\n".encode())
        start = ""
    return not start


def json_lines(entries: Iterable[Any]) -> None:
    for entry in entries:
        write_all(STDOUT, as_json(entry))
