import re
import subprocess
import sys
from pathlib import Path

README = (Path(__file__).parent.parent / "README.md").read_text()


def test_the_python_example_runs_and_its_cursor_is_kept(process):
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    for first in (0, 3):
        printed = subprocess.check_output([sys.executable, "-c", example], text=True)
        assert printed == f"{first} Hello\n{first + 1} , \n{first + 2} world\n"
