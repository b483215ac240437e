"""The client for programs without asyncio. It runs the async one in a thread of its own.

::

    with trilane.blocking.connect() as relay:
        with relay.produce("job-42") as out:
            out.write("hello")
        for chunk in relay.subscribe("job-42"):
            print(chunk.offset, chunk.text)

Arguments, results and errors are those of the async client.
"""

from .coordination import Claim, Lease
from .relay import Relay, connect
from .streams import Producer, Subscription
from .tasks import Task

__all__ = ["Claim", "Lease", "Producer", "Relay", "Subscription", "Task", "connect"]
