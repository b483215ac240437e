"""Building an image with no container engine."""

import json
import os
import shutil
import ssl
from dataclasses import dataclass
from pathlib import Path

from tests.deploy.programs import call

#: The release under python:3.13-slim, with the same minor version of Python.
RELEASE = "trixie"
#: Whatever a command mounts or starts ends with it.
CONTAINED = ("unshare", "--mount", "--pid", "--mount-proc", "--kill-child")


@dataclass
class Image:
    root: Path
    #: As `docker inspect` shows it under Config.
    config: dict


class Builder:
    """buildah, with all that it stores in one folder."""

    def __init__(self, folder):
        self._folder = folder

    def _buildah(self, *arguments):
        storage = ("--root", self._folder / "storage", "--runroot", self._folder / "run")
        environment = {**os.environ, "BUILDAH_ISOLATION": "chroot", "TMPDIR": str(self._folder)}
        command = ("buildah", "--storage-driver", "vfs", *storage, *arguments)
        return call(*CONTAINED, *command, env=environment).strip()

    def base(self):
        """Stands in for Python's own image, and returns its name."""
        container = self._buildah("from", "scratch")
        root = Path(self._buildah("mount", container))
        packages = "--include=python3,python3-venv"
        call(*CONTAINED, "debootstrap", "--variant=minbase", packages, RELEASE, root)
        # pip and npm have to trust what this machine trusts.
        shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/authorities.pem")
        (root / "etc/pip.conf").write_text("[global]\ncert = /etc/authorities.pem\n")
        # Python's own image has no bytecode. The rest is only slow to copy.
        unwanted = [root / "var/cache/apt", root / "var/lib/apt", root / "usr/share/locale"]
        for folder in [*unwanted, *root.glob("usr/lib/python3*/**/__pycache__")]:
            shutil.rmtree(folder)
        for variable in (
            "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
            "NODE_EXTRA_CA_CERTS=/etc/authorities.pem",
        ):
            self._buildah("config", "--env", variable, container)
        self._buildah("commit", "--quiet", "--rm", container, "localhost/base")
        return "localhost/base"

    def build(self, file, context, *options):
        name = "localhost/built"
        options = ("--format", "docker", "--pull-never", "--tag", name, *options)
        self._buildah("build", *options, "--file", file, context)
        config = json.loads(self._buildah("inspect", "--type", "image", name))["Docker"]["config"]
        container = self._buildah("from", "--pull-never", name)
        return Image(Path(self._buildah("mount", container)), config)
