"""`calm replay`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from calm_service.cli.outputs import check_output
from calm_service.errors import CalmError, InputError, printable, quoted

if TYPE_CHECKING:
    from calm_service.decisions.layout import LogFile

app = typer.Typer()

_SHOWN = 10


@app.command("replay")
def replay(
    folder: Annotated[
        Path, Argument(help="A decision log, or the part of it for a model or for a day.")
    ],
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Show what this model would have said.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="With --model: a Parquet file of both models' outputs."),
    ] = None,
) -> None:
    """Score a decision log again, and confirm each decision bit for bit."""
    from calm_service.decisions.layout import LogFile, files_under

    folder.stat()
    if not (paths := files_under(folder)):
        raise CalmError(f"{folder} holds no file of a decision log")
    if model is None and output is not None:
        raise InputError("-o needs --model")
    if model is None:
        _confirm(map(LogFile, paths))
        return
    if output is not None:
        check_output(output, model, *paths)
        if output.suffix.lower() != ".parquet":
            raise InputError(f"the output is Parquet, so {output} should end in .parquet")
    _compare(map(LogFile, paths), model, output)


def _confirm(files: Iterator["LogFile"]) -> None:
    import numpy as np

    from calm_service.decisions import layout
    from calm_service.decisions.replay import differing_rows

    counts, wrong = Counter[tuple[str, int]](), 0
    for file in files:
        table = file.read()
        counts[file.name, file.version] += len(table)
        differing = differing_rows(file, table)
        rows = np.flatnonzero(np.any(list(differing.values()), axis=0))
        for row in rows[: max(_SHOWN - wrong, 0)].tolist():
            columns = ", ".join(name for name, marks in differing.items() if marks[row])
            id = table[layout.ID][row].as_py()
            which = f"row {row + 1}" + ("" if id is None else f", id {quoted(id)}")
            print(printable(f"{file.path}: {which}: differs in {columns}"))
        wrong += len(rows)
    if wrong:
        raise CalmError(f"{wrong:,} of {counts.total():,} decisions differ from their replay")
    for (name, version), count in sorted(counts.items()):
        print(printable(f"{name}, version {version}: {count:,} decisions confirmed bit for bit"))


def _compare(files: Iterator["LogFile"], path: Path, output: Path | None) -> None:
    import numpy as np
    import pyarrow.parquet as pq

    from calm_service.decisions import layout
    from calm_service.decisions.replay import as_matrix, other_column, rescored
    from calm_service.files.reading import naming_file
    from calm_service.format.file import atomic_write
    from calm_service.model import load

    other, name, writer = load(path), None, None
    column, what = (
        (layout.PROBABILITY, "probability") if other.classes else (layout.PREDICTION, "prediction")
    )
    rows, changed, largest, sums = 0, 0, 0.0, np.zeros(3)
    with ExitStack() as stack:
        for file in files:
            if name not in (None, file.name):
                raise CalmError("this log has several models: give the folder of one of them")
            if (file.model().link, file.model().classes) != (other.link, other.classes):
                raise CalmError(f"{path} has another link or other classes than {file.path}")
            with naming_file(file.path):
                name, table = file.name, rescored(file, file.read(), other)
            before, after = as_matrix(table[column]), as_matrix(table[other_column(column)])
            gaps = np.abs(after - before).max(axis=1)
            rows, largest = rows + len(table), max(largest, gaps.max())
            sums += before[:, -1].sum(), after[:, -1].sum(), gaps.sum()
            logged = table[layout.PREDICTION].to_numpy()
            changed += int((logged != table[other_column(layout.PREDICTION)].to_numpy()).sum())
            if output is not None:
                if writer is None:
                    temporary = stack.enter_context(atomic_write(output))
                    writer = stack.enter_context(pq.ParquetWriter(str(temporary), table.schema))
                writer.write_table(table)
    logged, again, gap = sums / rows
    print(f"{rows:,} decisions were scored again.")
    if other.link != "softmax":
        print(f"The mean {what} would have been {again:.6g}, and was {logged:.6g}.")
    print(f"A {what} would have moved by {gap:.6g} on average, and by {largest:.6g} at most.")
    if other.classes:
        print(f"{changed:,} of them ({changed / rows:.2%}) would have had another class.")
