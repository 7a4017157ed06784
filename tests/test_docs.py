"""The docs' examples run, and their links lead somewhere."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_python_example(number, tmp_path):
    for module in ("torch", "distributed"):
        if module in EXAMPLES[number] and not find_spec(module):
            pytest.skip("`make test` has distributed, and `make test-real` has torch")
    shutil.copytree(ROOT / "models", tmp_path / "models")
    (tmp_path / "example.py").write_text(EXAMPLES[number])
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_manual_shows_the_real_report(onnxfix_command, tmp_path):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    _, report, _ = onnxfix_command("models/demo.onnxtxt", "build/demo.onnx")
    assert report in (ROOT / "docs" / "command.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
