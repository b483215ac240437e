"""``trilane commit``, ``record``, ``cursor`` and ``blob``."""

import sys
from collections.abc import Collection
from typing import Any, BinaryIO, Final, get_args

import click

from trilane_protocol.commands import Guard
from trilane_protocol.steps import Step

from ..client.checks import checked
from ..client.commits import Commit, json_value
from ..stdio import STDOUT, write_all
from .options import QUICK, Count, Field, client_options, connect, json_option, parse_json
from .output import as_json as json_line
from .output import compact, json_lines, table

_version = click.option(
    "--version", type=Count(), metavar="N", help="Only if it is at this version. 0 means absent."
)
_COMMIT_FIELDS: Final = ("steps", "leases", *Commit().fields)


def _print(line: object) -> None:
    write_all(STDOUT, f"{line}\n".encode())


def json_argument(text: str) -> Any:
    return parse_json(sys.stdin.buffer.read() if text == "-" else text)


def _check_fields(given: object, known: Collection[str], what: str) -> None:
    """The server would pass over a misspelt field, and so over the condition that it sets."""
    if type(given) is not dict:
        raise click.ClickException(f"{what} must be a JSON object")
    if unknown := sorted(given.keys() - set(known)):
        raise click.ClickException(f"{what} has no field {unknown[0]!r}, only {', '.join(known)}")


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@client_options
def commit(file: BinaryIO, url: str | None, retry_for: float | None) -> None:
    """Make the commit in FILE or on stdin, which is JSON as on the wire, and print its results.

    \b
      {"key": "order-7", "steps": [
        {"do": "put", "collection": "orders", "record": "7", "value": {}, "version": 0},
        {"do": "send", "inbox": "mail", "body": "order 7 is placed"}]}
    """
    given, made = parse_json(file.read()), Commit()
    _check_fields(given, _COMMIT_FIELDS, "a commit")
    made.steps, made.leases = json_value(given.pop("steps", [])), given.pop("leases", None) or []
    made.fields |= given
    checked("commit", steps=made.steps, leases=made.leases, **made.fields)
    fields = {kind.__struct_config__.tag: kind.__struct_encode_fields__ for kind in get_args(Step)}
    for number, step in enumerate(made.steps):
        _check_fields(step, ("do", *fields[step["do"]]), f"step {number}")
    for guard in made.leases:
        _check_fields(guard, Guard.__struct_encode_fields__, "a lease")
    with connect(url, retry_for) as relay:
        write_all(STDOUT, json_line(relay.commit(made)))


@click.group()
def record() -> None:
    """Read and write JSON values, by collection and id."""


@record.command("get")
@click.argument("collection")
@click.argument("id")
@click.option("--json", "as_json", is_flag=True, help="Print its id and version too.")
@client_options
def get_record(collection: str, id: str, as_json: bool, **where: Any) -> None:
    """Print a record's value."""
    with connect(**where, first=QUICK) as relay:
        found = relay.records.get(collection, id)
    if not found.version:
        raise click.ClickException(f"there is no record {id!r} in {collection!r}")
    write_all(STDOUT, json_line(found) if as_json else f"{compact(found.value)}\n".encode())


@record.command("put")
@click.argument("collection")
@click.argument("id")
@click.argument("value")
@click.option(
    "--merge", is_flag=True, help="Set only these fields, and remove those that are null."
)
@_version
@client_options
def put_record(
    collection: str, id: str, value: str, merge: bool, version: int | None, **where: Any
) -> None:
    """Write the JSON VALUE, or with - stdin, and print the new version."""
    parsed = json_argument(value)
    with connect(**where) as relay:
        write = relay.records.merge if merge else relay.records.put
        _print(write(collection, id, parsed, version=version))


@record.command("rm")
@click.argument("collection")
@click.argument("id")
@_version
@client_options
def remove_record(collection: str, id: str, version: int | None, **where: Any) -> None:
    """Delete a record."""
    with connect(**where) as relay:
        relay.records.delete(collection, id, version=version)


@record.command("ls")
@click.argument("collection")
@click.argument("prefix", default="")
@click.option("--where", "fields", type=Field(), multiple=True, help="Only those with this field.")
@click.option("--watch", is_flag=True, help="Go on to print each change. Version 0 means deleted.")
@json_option
@client_options
def list_records(
    collection: str, prefix: str, fields: Any, watch: bool, as_json: bool, **where: Any
) -> None:
    """List a collection's records, or those whose ids start with PREFIX."""
    if watch and fields:
        raise click.UsageError("A watch takes no --where.")
    with connect(**where, first=QUICK) as relay:
        if watch:
            found = relay.records.watch(collection, prefix)
        else:
            found = relay.records.list(collection, prefix, where=dict(fields) or None)
        if as_json:
            json_lines(found)
        else:
            rows = ((one.version, one.id, compact(one.value)) for one in found)
            table("{:>9}  {:<24} {}", ("VERSION", "ID", "VALUE"), rows)


@click.group()
def cursor() -> None:
    """See and move a consumer's named position in a stream."""


@cursor.command("get")
@click.argument("stream")
@click.argument("name")
@client_options
def get_cursor(stream: str, name: str, **where: Any) -> None:
    """Print where the cursor is, and whether it has failed, as JSON."""
    with connect(**where, first=QUICK) as relay:
        write_all(STDOUT, json_line(relay.cursors.get(stream, name)))


@cursor.command("reset")
@click.argument("stream")
@click.argument("name")
@click.option("--to", type=Count(), metavar="N", help="[default: the stream's start]")
@client_options
def reset_cursor(stream: str, name: str, to: int | None, **where: Any) -> None:
    """Move the cursor, and clear its failure."""
    with connect(**where) as relay:
        relay.cursors.reset(stream, name, to)


@click.group()
def blob() -> None:
    """Store and fetch files by their SHA-256."""


@blob.command("put")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--under", metavar="NAME", help="Who may read NAME may fetch it.")
@client_options
def put_blob(file: BinaryIO, under: str | None, **where: Any) -> None:
    """Store FILE or stdin, and print its SHA-256."""
    with connect(**where) as relay:
        _print(relay.blobs.put(file, under=under))


@blob.command("get")
@click.argument("sha256")
@client_options
def get_blob(sha256: str, **where: Any) -> None:
    """Write a blob to stdout."""
    with connect(**where, first=QUICK) as relay:
        for part in relay.blobs.parts(sha256):
            write_all(STDOUT, part)
