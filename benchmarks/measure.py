"""Timing two things side by side, and printing and keeping the figures."""

import json
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
HEADER = "| measure | ours | against | result | target |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Figure:
    """One row of a table. `value` should be at least `target` or, with `at_most`, at most."""

    name: str
    ours: str
    against: str
    value: float
    target: float | None = None
    at_most: bool = False
    unit: str = "×"

    @property
    def is_missed(self) -> bool:
        if self.target is None:
            return False
        return not (self.value <= self.target if self.at_most else self.value >= self.target)

    def row(self) -> str:
        verdict = ""
        if self.target is not None:
            verdict = f"{'≤' if self.at_most else '≥'} {self._shown(self.target)}"
            verdict += ", **missed**" if self.is_missed else ""
        result = self._shown(self.value)
        if self.is_missed and self.target is not None and result == self._shown(self.target):
            result = self._shown(self.value, digits=4)
        cells = [self.name, self.ours, self.against, result, verdict]
        return "| " + " | ".join(cells) + " |"

    def _shown(self, value: float, digits: int = 3) -> str:
        number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{digits}g}"
        return f"{number}{'' if self.unit in '×%' else ' '}{self.unit.strip()}"


def paired(
    a: Callable[[], object], b: Callable[[], object], repeats: int = 7
) -> tuple[float, float]:
    """The median seconds of `a` and of `b`, run in turn after one warm-up of each."""
    seconds: tuple[list[float], list[float]] = ([], [])
    for _ in range(repeats + 1):
        for call, times in zip((a, b), seconds, strict=True):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return statistics.median(seconds[0][1:]), statistics.median(seconds[1][1:])


def hardware() -> str:
    from calm_service import _kernels

    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = named[1] if named else platform.machine()
    python = platform.python_version()
    return f"{cpu}, {os.cpu_count()} cores, {_kernels.backend_name()}, Python {python}"


def report(module_name: str) -> None:
    """Run a benchmark module, print its table, and keep its figures for the performance page."""
    module = sys.modules[module_name]
    print(f"{module.TITLE} ({hardware()})\n\n{HEADER}", flush=True)
    figures = []
    for figure in module.measure():
        print(figure.row(), flush=True)
        figures.append(asdict(figure) | {"value": float(figure.value)})
    result = {"title": module.TITLE, "method": module.METHOD, "hardware": hardware()}
    RESULTS.mkdir(exist_ok=True)
    text = json.dumps(result | {"figures": figures}, indent=1, ensure_ascii=False)
    (RESULTS / f"{Path(str(module.__file__)).stem}.json").write_text(text + "\n")
