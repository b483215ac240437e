import itertools
import os
import re
import signal
import subprocess
import sys
import time

import psutil

TRILANE = (sys.executable, "-m", "trilane")


def trilane(*arguments, input=b"", **options):
    return subprocess.run(
        [*TRILANE, *arguments], input=input, capture_output=True, timeout=90, **options
    )


class Running(subprocess.Popen):
    """A process that is killed, if need be, when its block is left."""

    def __exit__(self, *details):
        self.kill()
        try:
            super().__exit__(*details)
        except BrokenPipeError:
            self.wait()


def spawn(*arguments, command=TRILANE, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return Running([*command, *arguments], **{"bufsize": 0, **pipes, **options})


class ServerProcess:
    def __init__(self, data, *arguments, command=TRILANE):
        self.data, self.port = data, 0
        self.store = dict(itertools.pairwise(arguments)).get("--store")
        self._command = [*command, "serve", *["--data", str(data)] * (not self.store), *arguments]
        self._log = data.with_suffix(".log")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.launch()
        assert self.listens(), self.log

    def launch(self, **options):
        with self._log.open("w") as log:
            self.popen = subprocess.Popen(
                [*self._command, "--port", str(self.port)], stdout=log, stderr=log, **options
            )

    def listens(self):
        """Wait until it does, or has died."""
        while not (found := re.search(r"listening on (\S+:(\d+)),", self.log)):
            if self.popen.poll() is not None:
                return False
            time.sleep(0.01)
        self.url, self.port = found[1], int(found[2])
        return True

    @property
    def log(self):
        return self._log.read_text()

    @property
    def token(self):
        return os.environ.get("TRILANE_TOKEN") or (self.data / "token").read_text().strip()

    @property
    def memory(self):
        return psutil.Process(self.popen.pid).memory_info().rss

    def stop(self, number=signal.SIGTERM):
        self.popen.send_signal(number)
        return self.popen.wait(30)

    def kill(self):
        self.stop(signal.SIGKILL)

    def crash(self):
        self.kill()
        self.start()


def succeeds(*arguments, **options):
    result = trilane(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def fails(*arguments, **options):
    result = trilane(*arguments, **options)
    (line,) = result.stderr.decode().splitlines()
    assert result.returncode == 1, line
    return line
