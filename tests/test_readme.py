import os
import re
import subprocess
import sys
from pathlib import Path


def blocks(page, language):
    text = (Path(__file__).parent.parent / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def shell(script, **options):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "no_proxy": "*"}
    return subprocess.check_output(["sh", "-ec", script], text=True, env=environment, **options)


def test_the_python_example_runs_and_its_cursor_is_kept(process):
    (example,) = blocks("README.md", "python")
    for first in (0, 3):
        printed = subprocess.check_output([sys.executable, "-c", example], text=True)
        assert printed == f"{first} Hello\n{first + 1} , \n{first + 2} world\n"


def test_the_curl_examples_run(process):
    printed = shell("".join(blocks("docs/http.md", "sh")))
    assert printed.startswith("Hello, worldevent: data\ndata:Hello, world\n")
    assert printed.endswith("_closed\n\nHello, again")


def test_the_task_graph_example_runs(process, tmp_path):
    (tmp_path / "release.json").write_text(blocks("docs/tasks.md", "json")[0])
    assert "succeeded" in shell(blocks("docs/tasks.md", "sh")[0], cwd=tmp_path)
    assert (tmp_path / "dist/app").exists()
