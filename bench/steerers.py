"""The far ends of the steering workloads, each a process of its own with the real client."""

import asyncio
import contextlib
import itertools
import select
import sys
import time

import trilane

_KEY_PERIOD = 0.02


def _told_to_stop() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])


async def flood() -> None:
    """For each line on stdin, write as fast as the relay takes it, and print when cancelled."""
    block = b"x" * (1 << 20)
    async with trilane.connect() as relay:
        while await asyncio.to_thread(sys.stdin.readline):
            with contextlib.suppress(trilane.Cancelled):
                async with relay.produce("flood") as out:
                    print("flooding", flush=True)
                    try:
                        while True:
                            await out.write(block)
                    finally:
                        print(time.monotonic(), flush=True)


async def keystrokes() -> None:
    """Type into an agent that echoes until stdin closes, then print each echo's latency."""

    async def echo(out: trilane.Producer) -> None:
        async for key in out.inputs():
            await out.write(key.text)

    latencies = []
    async with (
        trilane.connect() as agent,
        trilane.connect() as viewer,
        agent.produce("shell", input=True) as out,
        viewer.subscribe("shell", lane="interactive") as screen,
    ):
        echoing = asyncio.create_task(echo(out))
        print("ready", flush=True)
        for number in itertools.count():
            await asyncio.sleep(_KEY_PERIOD)
            if latencies and _told_to_stop():
                break
            started, key = time.perf_counter(), chr(97 + number % 26)
            _, shown = await asyncio.gather(viewer.send("shell", key), anext(screen))
            latencies.append(time.perf_counter() - started)
            if shown.text != key:
                sys.exit("another key was echoed")
        echoing.cancel()
    print(*latencies)


if __name__ == "__main__":
    asyncio.run({"flood": flood, "keystrokes": keystrokes}[sys.argv[1]]())
