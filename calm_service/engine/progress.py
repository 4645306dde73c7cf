"""A fit's progress, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float], None]
"""A callback that takes the running stage's name, and the share of it that is done."""


def no_progress(stage: str, done: float) -> None:
    """The `Progress` that shows nothing."""


@contextmanager
def progress_bars(shown: bool) -> Iterator[Progress]:
    """A bar for each stage. Where standard error is no terminal, they appear once, at the end."""
    if not shown:
        yield no_progress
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
