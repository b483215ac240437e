"""Pings a server on a schedule until stdin closes, then prints each ping's latency.

It is a process of its own, so that the generator's load is not mistaken for the server's delay.
"""

import itertools
import select
import sys
import time

from websockets.sync.client import connect

from trilane.client.address import Address
from trilane_protocol import frames
from trilane_protocol.limits import SUBPROTOCOL

_PERIOD = 0.005


def main() -> None:
    address, ping, latencies = Address(None, None), frames.encode({"op": "ping"}), []
    headers = {"Authorization": f"Bearer {address.token()}"}
    with connect(
        address.uri, subprotocols=[SUBPROTOCOL], additional_headers=headers, proxy=None
    ) as socket:
        print("ready", flush=True)
        for due in itertools.count(time.perf_counter(), _PERIOD):
            if (
                select.select([sys.stdin], [], [], max(due - time.perf_counter(), 0))[0]
                and latencies
            ):
                break
            socket.send(ping)
            socket.recv()
            latencies.append(time.perf_counter() - due)
    print(*latencies)


if __name__ == "__main__":
    main()
