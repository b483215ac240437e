"""Trilane: a relay for the live output of AI agents. This is its Python client.

::

    async with trilane.connect() as relay:
        async with relay.produce("job-42") as out:
            await out.write("hello")
        async for chunk in relay.subscribe("job-42"):
            print(chunk.offset, chunk.text)

``trilane.blocking`` is the same without ``async``.
"""

from . import blocking
from .client.errors import (
    Closed,
    Fenced,
    Gap,
    NotFound,
    Refused,
    TrilaneError,
    Unauthorized,
    Unreachable,
)
from .client.producer import Producer
from .client.relay import Relay, StreamInfo, connect
from .client.subscription import Chunk, Ending, Subscription

__all__ = [
    "Chunk",
    "Closed",
    "Ending",
    "Fenced",
    "Gap",
    "NotFound",
    "Producer",
    "Refused",
    "Relay",
    "StreamInfo",
    "Subscription",
    "TrilaneError",
    "Unauthorized",
    "Unreachable",
    "blocking",
    "connect",
]
