"""What all consumers together have been sent, since the start."""

from collections import Counter

from trilane_protocol.errors import Code
from trilane_protocol.frames import Lane


class Counts:
    __slots__ = ("from_ring", "from_store", "lane_bytes", "refusals")

    def __init__(self) -> None:
        #: Chunks, by where they were found.
        self.from_ring = self.from_store = 0
        self.lane_bytes = [0] * len(Lane)
        self.refusals: Counter[Code] = Counter()
