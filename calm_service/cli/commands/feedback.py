"""`calm feedback`."""

import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from calm_service.cli.remote import LOCAL_WORKER, Credentials, Remote, with_credentials
from calm_service.cli.table_flags import with_table_flags
from calm_service.errors import InputError, printable, quoted
from calm_service.files.options import TableOptions

if TYPE_CHECKING:
    import pyarrow as pa

app = typer.Typer()

_PIECE_ROWS = 20_000


@app.command("feedback")
@with_table_flags
@with_credentials
def feedback(
    model: Annotated[str, Argument(help="A served model's name.")],
    file: Annotated[str, Argument(help="A table with an id and a label in each row.")],
    id: Annotated[str, Option("--id", metavar="COLUMN", help="The decisions' ids.")] = "id",
    label: Annotated[
        str, Option(metavar="COLUMN", help="The outcomes: the model's classes, or 0 and 1.")
    ] = "label",
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="n for a label that was sampled at 1 in n.")
    ] = None,
    skip_unknown: Annotated[
        bool,
        Option(
            "--skip-unknown",
            help="Leave out the ids that the log lacks, or has with other classes, and go on.",
        ),
    ] = False,
    remote: Remote = LOCAL_WORKER,
    *,
    options: TableOptions,
    credentials: Credentials,
) -> None:
    """Send a file of labels to a worker that has a decision log. An id's last label stands."""
    from calm_service.data.coding import encode
    from calm_service.definition.schema import Feature
    from calm_service.files.reading import naming_file, read_table

    weighing = [Feature(weight)] if weight else []
    table = read_table(file, options, tuple(weighing), extra=[id, label], categorical=[id])
    totals = Counter[str]()
    with credentials.connect(remote) as client:
        classes = client.describe(model).classes
        if classes is None or len(classes) != 2:
            raise InputError(f"{quoted(model)} takes no labels: it is no classifier of two classes")
        with naming_file(file):
            columns = {"ids": table[id], "labels": _outcomes(table, label, classes)}
            columns |= {"weights": encode(table, weighing)[:, 0]} if weight else {}
            _check_one_label_each(table[id].to_pylist(), columns["labels"].tolist(), id)
        for start in range(0, len(table), _PIECE_ROWS):
            piece = {name: column[start : start + _PIECE_ROWS] for name, column in columns.items()}
            if start:
                print(f"{start:,} of {len(table):,} rows are sent", file=sys.stderr)
            with naming_file(file, start):
                counts = dict(vars(client.feedback(model, **piece, skip_unknown=skip_unknown)))
            if reason := counts.pop("hold_reason"):
                print(f"warning: {printable(reason)}", file=sys.stderr)
            totals.update(counts)
    print(", ".join(f"{count:,} {what}" for what, count in totals.items()) or "There are no rows.")


def _check_one_label_each(ids: list[object], labels: list[float], column: str) -> None:
    """A file's rows may be in any order, so it cannot say which of two labels is the later."""
    first: dict[object, float] = {}
    for row, (id, label) in enumerate(zip(ids, labels, strict=True)):
        if id is not None and first.setdefault(id, label) != label:
            reason = (
                f"the id {quoted(id)} has another label in an earlier row: keep one, or see "
                "whether a spreadsheet has rounded long ids"
            )
            raise InputError(reason, row, column)


def _outcomes(table: "pa.Table", label: str, classes: tuple[Any, ...]) -> Any:
    """1 for the model's second class. A column of other values must be of 0 and 1."""
    import numpy as np

    from calm_service.data.coding import bad_rows, encode
    from calm_service.definition.schema import Feature

    faults = []
    for levels in (classes, (0, 1)):
        target = Feature(label, levels)
        if not (found := bad_rows(table, [target], unlearned=[True])):
            return (encode(table, [target])[:, 0] == target.codes[1]).astype(np.float64)
        faults.append(found[0].row or 0)
    row, known = max(faults), " or ".join(map(quoted, classes))
    value = table[label][row].as_py()
    shown = "missing" if value is None else quoted(value)
    raise InputError(f"{quoted(label)} must be {known}, or else 0 or 1, but is {shown}", row, label)
