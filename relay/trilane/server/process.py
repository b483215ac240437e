"""A server as a whole process: its loop, its log, its limits and its signals."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import sys
from dataclasses import replace

import uvloop

from trilane_store.errors import StoreError

from .. import local
from ..stdio import STDERR, write_all
from . import console, logs
from .app import Server, serve
from .settings import Settings, StartupError

log = logging.getLogger(__name__)


def run_until_signalled(settings: Settings, log_level: str, json_logs: bool) -> int:
    """Return the exit code. Unless logs are JSON, what keeps it from starting is raised."""
    logs.configure(log_level, json_logs)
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
    try:
        # A container's log may be a terminal too, and its format says so.
        uvloop.run(_run(settings, on_terminal=os.isatty(STDERR) and not json_logs))
    except (StartupError, StoreError) as error:
        if not json_logs:
            raise
        log.error("cannot start: %s", error)
    except Exception:
        log.exception("the server has failed")
    else:
        return 0
    return 1


async def _run(settings: Settings, on_terminal: bool) -> None:
    asyncio.get_running_loop().set_exception_handler(logs.loop_fault)
    stop = asyncio.Event()
    for number in local.STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, local.STOP_SIGNALS)
    while not stop.is_set():
        async with serve(settings) as server:
            # If the committer dies of a fault of ours, crash with it rather than stop acking.
            ends = [asyncio.create_task(one.wait()) for one in (stop, server.services.store.lost)]
            _announce(server, settings, on_terminal)
            await asyncio.wait(
                [*ends, server.services.committer.task], return_when=asyncio.FIRST_COMPLETED
            )
            for end in ends:
                end.cancel()
            log.info("stopping" if stop.is_set() else "closing all connections")
        # All that it had in memory may be stale. Clients come back, as after any restart.
        settings = replace(settings, port=int(server.url.rpartition(":")[2]))
    # The loop's handlers are about to go, and a second signal would then change the exit code.
    for number in local.STOP_SIGNALS:
        asyncio.get_running_loop().remove_signal_handler(number)
        signal.signal(number, signal.SIG_IGN)


def _announce(server: Server, settings: Settings, on_terminal: bool) -> None:
    log.info("listening on %s, with data in %s", server.url, server.services.store.place)
    if (limit := server.roster.limit) < settings.max_connections:
        log.info("there are file descriptors for %d connections; `ulimit -n` allows more", limit)
    if server.token is None:
        log.warning("no token is needed: every program on this machine has full access")
    elif server.token_file:
        log.info("the token is in %s", server.token_file.absolute())
    if on_terminal:
        # One from the environment is its operator's to hand out.
        token = server.token if server.token_file else None
        lines = [f"Clients on other machines need TRILANE_TOKEN={token}\n"] if token else []
        lines.append(f"The console is at {console.link(server.url, token)}\n")
        write_all(STDERR, "".join(lines).encode())
