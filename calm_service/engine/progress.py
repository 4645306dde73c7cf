"""A fit's progress, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float], None]
"""Told the running stage's name, and how much of it is done, from 0 to 1."""


@contextmanager
def progress_bars(shown: bool) -> Iterator[Progress]:
    """A bar for each stage. Where standard error is no terminal, they appear once, at the end."""
    if not shown:
        yield lambda stage, done: None
        return
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns()[:3], progress.TimeElapsedColumn())
    stages: dict[str, progress.TaskID] = {}

    def finish() -> None:
        for task in stages.values():
            bars.update(task, completed=1)

    def report(stage: str, done: float) -> None:
        if stage not in stages:
            finish()
            stages[stage] = bars.add_task(stage, total=1)
        bars.update(stages[stage], completed=done)

    stderr = console.Console(stderr=True)
    with progress.Progress(*columns, console=stderr, redirect_stdout=False) as bars:
        yield report
        finish()
