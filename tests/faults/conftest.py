import random
import shutil
import sys

import pytest

from tests.faults.disk import compile_library
from tests.faults.victim import Victim


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the faulty disk needs Linux and a C compiler, cc")
    return compile_library(tmp_path_factory.mktemp("library"))


@pytest.fixture
def victim(tmp_path, library, request):
    """A real server on a disk that can fail, and a ledger of all that it was given."""
    with Victim(tmp_path / "data", library, random.Random(request.node.name)) as running:
        yield running
