"""Run every benchmark, and print the performance page.

    python -m benchmarks > docs/performance.md

`--kept` prints it from the figures of each benchmark's last run instead.
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.measure import HEADER, RESULTS, Figure

# The rest follow by name.
FIRST = ("scoring", "importing", "stream", "accuracy", "fit")

INTRODUCTION = """\
# Performance

Each figure was measured beside what it is compared with, in one run. `python -m benchmarks` runs
every benchmark and prints this page, and `python -m benchmarks.NAME` runs one. They need the
environment that `scripts/test` makes, and the real tables in `../shared/data` (or under
`CALM_SHARED`). Fitted peers are kept in `benchmarks/.peers`.

The machine is a shared virtual one, whose speed varies up to threefold from minute to minute. So
compare the two sides of a row, and not one row's time with another's."""


def names() -> list[str]:
    found = [
        p.stem for p in Path(__file__).parent.glob("[a-z]*.py") if "\nTITLE =" in p.read_text()
    ]
    return sorted(
        found, key=lambda name: (FIRST.index(name) if name in FIRST else len(FIRST), name)
    )


def page() -> str:
    sections = [INTRODUCTION]
    for name in names():
        if (kept := RESULTS / f"{name}.json").exists():
            result = json.loads(kept.read_text())
            rows = "\n".join(Figure(**figure).row() for figure in result["figures"])
            origin = f"`python -m benchmarks.{name}` on {result['hardware']}."
            sections += [
                f"## {result['title']}",
                result["method"].strip(),
                f"{HEADER}\n{rows}",
                origin,
            ]
    return "\n\n".join(sections)


def succeeds(name: str) -> bool:
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    return subprocess.run(command, stdout=sys.stderr).returncode == 0


if __name__ == "__main__":
    failed = [] if "--kept" in sys.argv else [name for name in names() if not succeeds(name)]
    print(page())
    if failed:
        sys.exit(f"error: these failed, and keep their last figures: {', '.join(failed)}")
