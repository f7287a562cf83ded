"""Runs the Python in the manual. A page's blocks share their names and a folder, and must print what their comments say."""

import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_prints_what_it_says(page: pathlib.Path, tmp_path: pathlib.Path) -> None:
    program = ""
    for language, text in re.findall(r"^```(\w*)[^\n]*\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if file := re.match(r"// file: (\S+)", text):
            (tmp_path / file[1]).write_text(text, "utf-8")
        elif language == "python":
            program += text
    (tmp_path / "page.py").write_text(program, "utf-8")
    printed = subprocess.check_output([sys.executable, "page.py"], cwd=tmp_path, text=True)
    assert printed.splitlines() == re.findall(r"# prints: (.*)", program)
