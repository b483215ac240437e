import asyncio
import os
import signal
import sys
from pathlib import Path

from tests.faults.disk import Disk
from tests.faults.ledger import Ledger
from tests.support.clock import until
from tests.support.processes import ServerProcess, trilane

_DOOMED = (sys.executable, Path(__file__).with_name("doomed.py"))


class Victim(ServerProcess):
    def __init__(self, data, library, random):
        with ServerProcess(data) as first:
            assert first.stop() == 0
        super().__init__(data, command=_DOOMED)
        self.random = random
        self.disk = Disk(library, data)
        self.ledger = Ledger(self, random)
        self.always = {}

    def launch(self, **faults):
        faults = {f"FAULT_{key.upper()}": str(v) for key, v in (self.always | faults).items()}
        super().launch(env=os.environ | self.disk.environment | faults)

    async def work(self, chunks):
        goal = self.ledger.acked + chunks
        await until(lambda: self.ledger.acked >= goal)

    async def die_under_load(self):
        async with self.ledger.load() as clients:
            await self.work(self.random.randint(1, 600))
            self.kill()
            await asyncio.wait(clients)  # They still read what was on its way to them.

    async def die_after(self, moment, most_changes):
        """Start, and die by the disk's own hand, which leaves its trace exact."""
        self.launch(moment=moment, changes=self.random.randint(1, most_changes))
        if self.listens():
            async with self.ledger.load() as clients:
                await asyncio.wait(clients)
        assert self.popen.wait(30) == -signal.SIGKILL, self.log

    async def check_everything(self):
        await self.ledger.check(everything=True)
        checked = trilane("check", "--data", self.data)
        assert checked.returncode == 0, checked
