"""Run every benchmark, and print the performance page.

    python -m benchmarks > docs/performance.md

`--kept` prints it from the figures of each benchmark's last run instead.
"""

import subprocess
import sys

from benchmarks.page import benchmark_names, page


def succeeds(name: str) -> bool:
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    return subprocess.run(command, stdout=sys.stderr).returncode == 0


if __name__ == "__main__":
    wanted = [] if "--kept" in sys.argv else benchmark_names()
    # It fits the peers' models, which the others then find.
    wanted.sort(key=lambda name: name != "fit")
    failed = [name for name in wanted if not succeeds(name)]
    print(page())
    if failed:
        sys.exit(f"error: these failed, and keep their last figures: {', '.join(failed)}")
