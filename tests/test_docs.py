import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [path for path in PAGES if EXAMPLE.search(path.read_text())]


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.name)
def test_a_pages_examples_run_in_order(path, tmp_path):
    (tmp_path / "examples.py").write_text("\n".join(EXAMPLE.findall(path.read_text())))
    environment = os.environ | {"MPLBACKEND": "agg"}
    command = [sys.executable, "examples.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_links_lead_to_files_that_exist():
    for path in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"


def test_the_performance_page_shows_the_kept_figures():
    assert (ROOT / "docs" / "performance.md").read_text() == page() + "\n"
