import subprocess

from bench.postgres import Postgres


async def listed(items):
    return [item async for item in items]


async def texts(relay, stream):
    return [chunk.text async for chunk in relay.subscribe(stream, follow=False)]


async def status(server, stream):
    await server.services.committer.settled()
    return (await server.services.store.stream(stream)).status


def waiting(server):
    peers = server.services.coordinator.register.peers
    return sum(bool(waiter.later) for peer in peers for waiter in peer.waiters.values())


async def becomes(server, stream, wanted):
    async with server.relay() as relay:
        async for info in relay.watch(stream):
            if (info.stream, info.status) == (stream, wanted):
                return


def files_with(folder, needle):
    """Read by another process, since closing a file in this one would drop SQLite's locks."""
    found = subprocess.run(["grep", "-rlaF", "--", needle, folder], capture_output=True, text=True)
    assert found.returncode in (0, 1), found.stderr
    return found.stdout.split()


def stored_with(server, needle):
    """The files of a server's folder, or the lines of its database's tables, that hold a text."""
    if not (url := server.store):
        return files_with(server.data, needle)
    dump = subprocess.check_output([Postgres.programs() / "pg_dump", url], text=True)
    return [line for line in dump.splitlines() if needle in line or needle.encode().hex() in line]
