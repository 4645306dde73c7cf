import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.page import benchmark_names, page
from benchmarks.release import COMMIT
from tests import tutorials

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [
    path for path in PAGES if EXAMPLE.search(path.read_text()) and path not in tutorials.TUTORIALS
]
RELEASED_PAGES = [
    "README.md",
    "docs/boosting.md",
    "docs/calibration.md",
    "docs/extending.md",
    "docs/fitting.md",
    "docs/inference-protocol.md",
    "docs/migrating.md",
    "docs/offline.md",
    "docs/reading.md",
    "docs/scoring.md",
]


def run_examples(text, tmp_path):
    (tmp_path / "examples.py").write_text("\n".join(EXAMPLE.findall(text)))
    environment = os.environ | {"MPLBACKEND": "agg"}
    command = [sys.executable, "examples.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.name)
def test_a_pages_examples_run_in_order(path, tmp_path):
    run_examples(path.read_text(), tmp_path)


@pytest.mark.parametrize("path", tutorials.TUTORIALS, ids=lambda path: path.name)
def test_a_tutorial_shows_what_it_prints(path, tmp_path):
    steps = tutorials.run(path.read_text(), tmp_path)
    assert steps
    for step in steps:
        assert tutorials.agree(step.shown, step.printed), (
            f"{step.code}\nshows:\n{step.shown}\nprints:\n{step.printed}\n"
            "If that is right, run python -m tests.tutorials"
        )


@pytest.mark.parametrize(
    ("printed", "agrees"),
    [
        ("digest 0123456789abcdef: AUC 0.8127, log loss 0.371 on 4,000 rows", True),
        ("digest fedcba9876543210: AUC 0.8190, log loss 0.365 on 4,000 rows", True),
        ("digest 0123456789abcdef: AUC 0.5012, log loss 0.693 on 4,000 rows", False),
        ("digest 0123456789abcdef: RMSE 0.8127, deviance 0.371 of 4,000 cases", False),
        ("", False),
    ],
)
def test_shown_output_may_differ_only_a_little(printed, agrees):
    shown = "digest 0123456789abcdef: AUC 0.8127, log loss 0.371 on 4,000 rows"
    assert tutorials.agree(shown, printed) == agrees


@pytest.mark.parametrize("name", RELEASED_PAGES)
def test_the_examples_of_the_last_releases_manual_run_unchanged(name, tmp_path):
    shown = subprocess.run(["git", "show", f"{COMMIT}:{name}"], cwd=ROOT, capture_output=True)
    if shown.returncode:
        pytest.skip("this copy has no history, and so no earlier manual")
    text = shown.stdout.decode()
    assert EXAMPLE.search(text)
    # Examples that today's manual still has are run by the test above.
    if not any(EXAMPLE.findall(text) == EXAMPLE.findall(path.read_text()) for path in PAGES):
        run_examples(text, tmp_path)


def test_links_lead_to_files_that_exist():
    for path in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"


def test_the_performance_page_shows_the_kept_figures():
    assert (ROOT / "docs" / "performance.md").read_text() == page() + "\n"


def test_each_benchmark_answers_one_question_of_the_performance_page():
    modules = (ROOT / "benchmarks").glob("*.py")
    benchmarks = [path.stem for path in modules if "\nTITLE =" in path.read_text()]
    assert sorted(benchmark_names()) == sorted(benchmarks)
