"""`calm simplify`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from calm_service.cli.outputs import check_no_table, check_output
from calm_service.cli.table_flags import with_table_flags
from calm_service.errors import CalmError, InputError, printable, quoted
from calm_service.files.options import TableOptions

if TYPE_CHECKING:
    from calm_service.model import Model

app = typer.Typer()


@app.command("simplify")
@with_table_flags
def simplify(
    model: Annotated[Path, Argument(help="A .calm file.")],
    data: Annotated[str, Argument(help="A table: a file, a glob or a folder.")],
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The file to write.")],
    max_steps: Annotated[int, Option(metavar="N", min=1, help="The most bands of a curve.")] = 8,
    target: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The labels to refit to, if not the model's own target."),
    ] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="The rows' weights, if not the fit's column.")
    ] = None,
    holdout: Annotated[
        float,
        Option(metavar="SHARE", min=0, max=0.9, help="The share of rows to score on; 0 skips it."),
    ] = 0.2,
    test: Annotated[
        str | None, Option(metavar="DATA", help="Score on this table, and hold out no rows.")
    ] = None,
    *,
    options: TableOptions,
) -> None:
    """Merge each curve into a few bands with round edges, and print what that costs."""
    from calm_service.analysis.evaluation import evaluate
    from calm_service.cli.weighted_rows import read_weighted_rows, weight_like_the_fit
    from calm_service.editing.cost import count_bands, measure_cost
    from calm_service.files.file_errors import naming_file
    from calm_service.format.file import atomic_write
    from calm_service.model import load

    check_output(output, model, data, test)
    check_no_table(output)
    full = load(model)
    inputs, label = full.definition.inputs.columns, target or full.target
    weight = weight_like_the_fit(full.definition, weight)
    with atomic_write(output) as temporary:
        try:
            X, weights = read_weighted_rows(data, options, inputs, weight, [label] if label else [])
        except InputError as error:
            # The model's own target may be absent, but standard input cannot be read again.
            is_absent = label is not None and error.column == label and error.row is None
            if target or not is_absent or data == "-":
                raise
            label = None
            X, weights = read_weighted_rows(data, options, inputs, weight)
        if test and not label:
            raise CalmError("--test needs labels: give --target")
        with naming_file(data):
            if label:
                # So that a bad label is named by its column.
                evaluate(full.predictor.with_calibrator(None, None), X, X[label], label=label)
            simple = full.simplified(X, X[label] if label else None, max_steps, weights=weights)
        cost = ""
        if test and label:
            rows, shares = read_weighted_rows(test, options, inputs, weight, [label])
            with naming_file(test):
                cost = _cost(full, simple, rows, label, shares, "test")
        elif holdout and label:
            with naming_file(data):
                cost = _held_out_cost(full, X, label, weights, holdout, max_steps)
        simple.save(temporary)
    sizes = f"{count_bands(simple.definition):,} bands, from {count_bands(full.definition):,}"
    fitted_to = quoted(label) if label else "the full model, since there are no labels (--target)"
    print(printable(f"Wrote {output}: {sizes}, fitted to {fitted_to}."))
    moves = measure_cost(full.predictor, simple.predictor, X, None, weights)
    print(
        f"On all {len(X):,} rows, raw scores move by {moves.mean_move:.3g} on average, "
        f"and {moves.largest_move:.3g} at most."
    )
    if cost:
        print(cost)


def _held_out_cost(
    full: "Model", X: Any, label: str, weights: Any, share: float, max_steps: int
) -> str:
    """Simplify again without a `share` of the rows, and measure the cost on those."""
    from calm_service.editing.cost import held_out_rows

    if (held := held_out_rows(X, full.schema, weights, share)) is None:
        return "There are too few rows to hold some out, so the cost is not known."
    (rest, of_rest), (rows, of_rows) = (
        (X.filter(part), None if weights is None else weights[part]) for part in (~held, held)
    )
    with warnings.catch_warnings(action="ignore"):
        trial = full.simplified(rest, rest[label], max_steps, weights=of_rest)
        cost = _cost(full, trial, rows, label, of_rows, "held-out")
    return f"{cost}\nIf the full model was fitted on these rows, they flatter it: give --test."


def _cost(full: "Model", simple: "Model", X: Any, label: str, weights: Any, kind: str) -> str:
    from calm_service.editing.cost import measure_cost

    cost = measure_cost(full.predictor, simple.predictor, X, label, weights)
    lines = [f"{f'{len(X):,} {kind} rows':<24}{'full':>12}{'simplified':>12}{'change':>12}"]
    for name, before in cost.full.items():
        after = cost.simplified[name]
        lines.append(f"{name:<24}{before:>12.6g}{after:>12.6g}{after - before:>+12.3g}")
    return "\n".join(lines)
