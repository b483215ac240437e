import asyncio
import contextlib
import random
import signal

from tests.faults.ledger import Ledger
from tests.support.clock import until
from tests.support.wire import Wire, close_code, frame, handshake, small_socket, unmasked


async def test_sigterm_under_load_with_peers_stalled_in_every_way(process):
    ledger, loop = Ledger(process, random.Random(3)), asyncio.get_running_loop()
    greeting = handshake(f"?token={process.token}&credit=auto")
    stalls = [
        [b"GET /agen"],
        [f"GET /v1/backup?token={process.token} HTTP/1.1\r\nHost: x\r\n\r\n".encode(), b""],
        [greeting, b"\x82\xfe\xff\xff"],
        [greeting, unmasked(frame({"op": "subscribe", "stream": "blocks"}))],
    ]
    with contextlib.ExitStack() as stack:
        async with ledger.load() as clients:
            await until(lambda: ledger.accounts[-1].acked > 150)
            for first, *rest in stalls:
                stalled = stack.enter_context(small_socket(process))
                stalled.send(first)
                for data in rest:
                    await loop.sock_recv(stalled, 4096)
                    stalled.send(data)
            polite = await Wire.connect(process.url, process.token)
            process.popen.send_signal(signal.SIGTERM)
            assert await close_code(polite) == 1012
            await asyncio.wait(clients)
        assert await asyncio.to_thread(process.popen.wait, 30) == 0
    # Nobody was left for the last deadline to cut off.
    assert "WARNING" not in process.log
    assert "ERROR" not in process.log
    process.start()
    await ledger.check(everything=True)
