"""Running an image as an engine would: its own user, processes and network, on a read-only root."""

import contextlib
import os
import shutil
import subprocess

import psutil

from tests.support.clock import wait_until

_START = """
root=$1 volume=$2
shift 2
ip link set lo up
mount --bind "$root" "$root"
mount --bind "$volume" "$root/data"
mount -t proc proc "$root/proc"
mount -t devpts -o newinstance devpts "$root/dev/pts"
mount -o remount,bind,ro "$root"
exec "$@"
"""


def new_volume(image, path):
    """An engine gives a new volume the owner and mode of the folder that it covers."""
    covered = image.root / "data"
    shutil.copytree(covered, path)
    os.chown(path, covered.stat().st_uid, covered.stat().st_gid)
    return path


class Container:
    def __init__(self, image, volume, command=None, **variables):
        self._image, self._volume = image, volume
        self._command = command or [*image.config["Entrypoint"], *image.config["Cmd"]]
        self._log = volume.with_suffix(".log")
        # An engine sets HOME to this for a user that the image has no name for.
        self._variables = ["HOME=/", *image.config["Env"], *map("=".join, variables.items())]

    def _inside(self, command, root=False):
        user = "0:0" if root else self._image.config["User"]
        # env is the image's own, so that the command is looked up in the image's PATH.
        chroot = ("chroot", f"--userspec={user}", "--groups=", self._image.root)
        return [*chroot, "/usr/bin/env", "-i", *self._variables, *command]

    def __enter__(self):
        apart = ("unshare", "--mount", "--net", "--pid", "--fork")
        start = ("sh", "-ec", _START, "sh", self._image.root, self._volume)
        with self._log.open("w") as log:
            self._popen = subprocess.Popen(
                [*apart, *start, *self._inside(self._command)], stdout=log, stderr=log
            )
        wait_until(psutil.Process(self._popen.pid).children)
        (self.first,) = psutil.Process(self._popen.pid).children()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.first.kill()
        self._popen.wait()

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.log or self._popen.poll() is not None)
        assert text in self.log

    def _enter(self, namespaces, command, **options):
        command = ["nsenter", "--target", str(self.first.pid), *namespaces, *command]
        return subprocess.run(command, capture_output=True, timeout=90, **options)

    def execute(self, *command, root=False, **options):
        """Like `docker exec`."""
        return self._enter(("--mount", "--net", "--pid"), self._inside(command, root), **options)

    def beside(self, *command, **options):
        """Run a program of this machine's on the container's network."""
        return self._enter(("--net",), command, **options)

    def is_healthy(self):
        form, *command = self._image.config["Healthcheck"]["Test"]
        assert form == "CMD"
        done = self.execute(*command)
        assert done.returncode in (0, 1), done.stderr
        return done.returncode == 0

    def stop(self):
        self.first.terminate()
        return self._popen.wait(30)
