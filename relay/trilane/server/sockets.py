"""What every long-lived connection asks of its socket."""

import asyncio
import contextlib
import socket
from typing import Final

#: The kernel holds about this much that it has not yet sent, so little is ahead of a control frame.
_UNSENT_BYTES: Final = 16 << 10


def keep_little_unsent(transport: asyncio.Transport) -> None:
    # Pause as soon as the kernel leaves anything with us.
    transport.set_write_buffer_limits(high=0, low=0)
    with contextlib.suppress(OSError):  # The peer may be gone already.
        transport.get_extra_info("socket").setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES
        )
