"""A server as a whole process: its loop, its log, its limits and its signals."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import sys

import uvloop

from .app import Server, serve
from .settings import Settings

log = logging.getLogger(__name__)


def run_until_signalled(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for name in ("trilane", "trilane_store"):
        logging.getLogger(name).setLevel(logging.INFO)
    # Each connection takes a descriptor, and the usual soft limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # SQLite's threads need the GIL back after every step, and would wait this long for it.
    sys.setswitchinterval(0.0005)
    # Commits make many objects and few cycles, and what is loaded by now stays for good.
    gc.freeze()
    gc.set_threshold(20_000)
    # Once it has seen a block this large freed, glibc keeps twice as much free memory for reuse
    # (mallopt(3), M_MMAP_THRESHOLD). Otherwise a replay faults its pages in again and again.
    bytes(8 << 20)
    uvloop.run(_run(settings))


async def _run(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serve(settings) as server:
        # If the committer dies of a fault of ours, crash with it rather than stop acking.
        server.services.committer.task.add_done_callback(lambda _: stop.set())
        _announce(server, settings)
        await stop.wait()
        log.info("stopping")


def _announce(server: Server, settings: Settings) -> None:
    log.info("listening on %s, with data in %s", server.url, settings.data.absolute())
    if server.token is None:
        log.warning("no token is needed: every program on this machine has full access")
    elif server.token_file:
        log.info("the token is in %s", server.token_file.absolute())
        if os.isatty(2):
            print(f"Clients on other machines need TRILANE_TOKEN={server.token}", file=sys.stderr)
