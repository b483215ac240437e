"""`trilane`, sealing and checkpointing all the time, and with the faults that variables ask for.

FAULT_MOMENT and FAULT_CHANGES: die that many changes to the disk after that moment.
FAULT_NO_FSYNC: commit without syncing.
"""

import ctypes
import os

from trilane.cli import main
from trilane_store.sqlite import database, layout

layout.SEAL_AFTER_MS = 40
database._WRITER_SETTINGS += "PRAGMA wal_autocheckpoint = 60;"
if os.environ.get("FAULT_NO_FSYNC"):
    database._WRITER_SETTINGS += "PRAGMA synchronous = OFF;"


def doom():
    if changes := os.environ.pop("FAULT_CHANGES", None):
        ctypes.CDLL(None).die_after(ctypes.c_long(int(changes)))


def seal_and_doom(plan, change, tail, seal=layout.Plan.seal):
    if tail:
        doom()
    seal(plan, change, tail)


if os.environ.get("FAULT_MOMENT") == "sealing":
    layout.Plan.seal = seal_and_doom
else:
    doom()
main()
