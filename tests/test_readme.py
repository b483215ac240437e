import os
import re
import subprocess
import sys
from pathlib import Path

README = (Path(__file__).parent.parent / "README.md").read_text()
HTTP_PAGE = (Path(__file__).parent.parent / "docs/http.md").read_text()


def test_the_python_example_runs_and_its_cursor_is_kept(process):
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    for first in (0, 3):
        printed = subprocess.check_output([sys.executable, "-c", example], text=True)
        assert printed == f"{first} Hello\n{first + 1} , \n{first + 2} world\n"


def test_the_curl_examples_run(process):
    script = "".join(re.findall(r"```sh\n(.*?)```", HTTP_PAGE, re.DOTALL))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "no_proxy": "*"}
    printed = subprocess.check_output(["sh", "-ec", script], text=True, env=environment)
    assert printed.startswith("Hello, worldevent: data\ndata:Hello, world\n")
    assert printed.endswith("_closed\n\nHello, again")
