import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import succeeds

INTEROP = Path(__file__).parents[2] / "interop"
VITEST = INTEROP / "node_modules/vitest/vitest.mjs"


@pytest.fixture
def vitest(tmp_path):
    """Runs a file of interop/, fails with each of its failures, and returns how many passed."""
    if not shutil.which("node"):
        pytest.skip("node is not installed")
    if not VITEST.exists():
        pytest.skip("interop/node_modules is not installed: run `make interop`")

    def run(name, *options, **environment):
        output = tmp_path / "vitest.json"
        # With threads, no worker can outlive a run that is cut short.
        options += ("--pool=threads", "--no-cache", "--reporter=json", f"--outputFile={output}")
        result = subprocess.run(
            ["node", VITEST, "run", name, *options],
            cwd=INTEROP,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert output.exists(), result.stderr
        report = json.loads(output.read_text())
        (file,) = report["testResults"]
        failures = [
            f"{case['fullName']}\n    {message.partition('    at ')[0].strip()[:1000]}"
            for case in file["assertionResults"]
            for message in case["failureMessages"]
        ]
        if report["numFailedTests"] or result.returncode:
            counts = "{numPassedTests} passed and {numFailedTests} failed".format(**report)
            lines = [counts, *failures, file["message"], result.stderr[-2000:]]
            pytest.fail("\n".join(lines), pytrace=False)
        return report["numPassedTests"]

    return run


@pytest.fixture
def finished_run(process, tmp_path):
    """A file that `trilane pipe` has relayed to the stream "run"."""
    file = tmp_path / "run.log"
    file.write_bytes("".join(f" \x1b[32mÉtape {n}\x1b[0m 🔥\r\n" for n in range(5000)).encode())
    succeeds("pipe", "run", input=file.read_bytes())
    return file
