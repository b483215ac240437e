"""A disk that keeps only what was synced, worked out from the trace that disk.c writes.

It models the contents of the database's files. A file's removal takes effect at once.
"""

import struct
import subprocess
from collections import defaultdict
from pathlib import Path

_HEAD = struct.Struct("4q")
_WRITE, _TRUNCATE, _SYNC, _FAILED_SYNC, _UNLINK = range(5)
_SECTOR = 512


def compile_library(folder):
    library, source = folder / "disk.so", Path(__file__).with_name("disk.c")
    flags = ("-Wall", "-Werror", "-shared", "-fPIC")
    subprocess.run(["cc", *flags, "-o", library, source, "-ldl"], check=True)
    return library


def _apply(content, at, data):
    content += bytes(max(at - len(content), 0))
    if data is None:
        del content[at:]
    else:
        content[at : at + len(data)] = data


class Disk:
    def __init__(self, library, data):
        """All that is in the folder now counts as synced."""
        self._database = data.resolve() / "trilane.db"
        self._trace = data.with_suffix(".trace")
        #: While this file exists, fsync fails.
        self.switch = data.with_suffix(".failing")
        self.environment = {
            "LD_PRELOAD": str(library),
            "FAULT_PREFIX": str(self._database),
            "FAULT_TRACE": str(self._trace),
            "FAULT_SWITCH": str(self.switch),
        }
        self._synced = defaultdict(bytearray)
        for path in data.glob("trilane.db*"):
            self._synced[path.name.removeprefix("trilane.db")] += path.read_bytes()
        self._unsynced = defaultdict(list)

    def _changes(self):
        """A kill may have cut the last one short."""
        trace, start = self._trace.read_bytes() if self._trace.exists() else b"", 0
        self._trace.unlink(missing_ok=True)
        while start + _HEAD.size <= len(trace):
            kind, at, name_size, size = _HEAD.unpack_from(trace, start)
            name_end = start + _HEAD.size + name_size
            if name_end + size > len(trace):
                return
            name = trace[start + _HEAD.size : name_end].decode()
            start = name_end + size
            yield kind, name, at, trace[name_end:start]

    def _catch_up(self):
        for kind, name, at, data in self._changes():
            if kind in (_WRITE, _TRUNCATE):
                self._unsynced[name].append((at, data if kind == _WRITE else None))
                continue
            # After a failed fsync Linux calls the pages clean, and never writes them.
            changes = self._unsynced.pop(name, [])
            if kind == _SYNC:
                for change in changes:
                    _apply(self._synced[name], *change)
            elif kind == _UNLINK:
                self._synced.pop(name, None)

    def cut_power(self, random, share):
        """Leave the folder with what was synced, and a random share of the other sectors."""
        self._catch_up()
        while self._unsynced:
            name, changes = self._unsynced.popitem()
            for at, data in changes:
                if data is None:
                    pieces = [(at, None)]
                else:
                    edges = [at, *range(at - at % _SECTOR + _SECTOR, at + len(data), _SECTOR)]
                    pieces = [(e, data[e - at : e - at + _SECTOR - e % _SECTOR]) for e in edges]
                for piece in pieces:
                    if random.random() < share:
                        _apply(self._synced[name], *piece)
        for path in self._database.parent.glob("trilane.db*"):
            path.unlink()
        for name, content in self._synced.items():
            Path(f"{self._database}{name}").write_bytes(content)
