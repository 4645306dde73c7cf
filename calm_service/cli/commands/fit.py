"""`calm fit`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from calm_service.cli.table_flags import name_list, with_table_flags
from calm_service.errors import CalmError, quoted
from calm_service.tables.options import TableOptions

if TYPE_CHECKING:
    from calm_service.engine.holdout import HeldOut

app = typer.Typer()


@app.command("fit")
@with_table_flags
def fit(
    data: Annotated[str, Argument(help="A table: a file, a glob, a folder, or -.")],
    target: Annotated[str, Option(help="The column to predict.", metavar="COLUMN")],
    output: Annotated[
        Path, Option("-o", "--output", help="The model file to write.", metavar="MODEL")
    ],
    categorical: Annotated[
        list[str] | None, Option(help="Columns whose numbers are levels.", metavar="A,B")
    ] = None,
    drop: Annotated[list[str] | None, Option(help="Columns to leave out.", metavar="A,B")] = None,
    positive: Annotated[
        str | None,
        Option(help="The class whose probability is scored; else the greater.", metavar="LABEL"),
    ] = None,
    weight: Annotated[str, Option(help="The column of the rows' weights.", metavar="COLUMN")] = "",
    task: Annotated[
        Literal["auto", "regression", "classification"],
        Option(help="auto classifies text, and a target of two values."),
    ] = "auto",
    max_conditional_interactions: Annotated[
        int, Option(help="The most (feature, conditioning feature) pairs.", metavar="K", min=0)
    ] = 10,
    selection: Annotated[
        Literal["loss", "r2_gain", "all"], Option(help="How regions are chosen.")
    ] = "loss",
    teacher: Annotated[
        Literal["hgb", "xgb", "mlp"], Option(help="The black box that proposes regions.")
    ] = "hgb",
    effect: Annotated[
        Literal["pdp", "ale", "rhale", "shap"], Option(help="How the teacher is read.")
    ] = "pdp",
    curve_fitter: Annotated[
        Literal["boost", "ebm", "surrogate"], Option(help="How the curves are fitted.")
    ] = "boost",
    holdout: Annotated[
        float,
        Option(help="The share of rows to score on; 0 skips it.", metavar="SHARE", min=0, max=0.9),
    ] = 0.2,
    seed: Annotated[
        int, Option(help="The same seed gives the same model.", metavar="N", min=0)
    ] = 42,
    *,
    options: TableOptions,
) -> None:
    """Fit a model on all rows, and score a second fit on rows that it has not seen."""
    from calm_service.storage.file import atomic_write
    from calm_service.tables.files import naming_file, read_table

    if output.exists() and Path(data).exists() and output.samefile(data):
        raise CalmError(f"{output} is the table itself; name another file with -o")
    roles = [target, weight] if weight else [target]
    levels, dropped = (name_list(",".join(flag or ())) for flag in (categorical, drop))
    for name in roles:
        if [*roles, *dropped].count(name) > 1:
            raise CalmError(f"{quoted(name)} is given to two of --target, --weight and --drop")

    # Opened first, so that a path that cannot be written fails before the fit and not after.
    with atomic_write(output) as temporary:
        table = read_table(data, options, extra=roles, categorical=levels, drop=dropped)
        # These take seconds to import, so a wrong flag or column is reported first.
        from calm_service.engine import CALMClassifier, CALMRegressor
        from calm_service.engine.holdout import score_held_out
        from calm_service.scoring.model import Model

        with naming_file(data):
            X, y, weights = _parts(table, target, weight, levels)
        if task == "auto":
            task = _task_of(y)
        classes = None if positive is None else _classes(y, positive, task)
        if classes:
            y = y.map({classes[0]: 0, classes[1]: 1})
        estimator = (CALMRegressor if task == "regression" else CALMClassifier)(
            max_conditional_interactions=max_conditional_interactions,
            selection=selection,
            teacher=teacher,
            effect=effect,
            curve_fitter=curve_fitter,
            random_state=seed,
            verbose=1,
        )
        with naming_file(data):
            print(f"Fitting on all {len(X):,} rows", file=sys.stderr)
            model = estimator.fit(X, y, weights).to_model()
        if classes:
            model = Model(
                model.terms(),
                model.schema,
                classes=classes,
                summary=model.summary,
                target=model.target,
            )
        held_out = score_held_out(estimator, X, y, weights, holdout) if holdout else None
        model.save(temporary)

    size = f"{len(model.schema)} features, K = {model.n_conditional_interactions}"
    print(f"Wrote {output}: {task} of {quoted(target)}, {size}")
    if model.classes:
        print(f"Its probability is that of {quoted(model.classes[1])}; --positive chooses it.")
    if holdout:
        print(_comparison(held_out))


def _parts(table: Any, target: str, weight: str, levels: tuple[str, ...]) -> tuple[Any, Any, Any]:
    """The features, the target and the weights."""
    import pyarrow as pa

    from calm_service.model.schema import Feature
    from calm_service.tables.coding import encode

    names = [name for name in table.column_names if name not in (target, weight)]
    columns = [table[n].dictionary_encode() if n in levels else table[n] for n in names]
    weights = encode(table, [Feature(weight)])[:, 0] if weight else None
    return pa.table(columns, names), table[target].to_pandas().rename(target), weights


def _classes(y: Any, positive: str, task: str) -> list[Any]:
    """The target's two labels, with the one that `positive` spells last."""
    from calm_service.model.schema import Feature
    from calm_service.tables.coding import encode

    labels: list[Any] = y.dropna().unique().tolist()
    if task != "classification" or len(labels) != 2:
        raise CalmError("--positive is for classifying a target of two values")
    target = Feature("target", tuple(labels))
    code = encode({target.name: [positive]}, [target])[0, 0]
    if code not in target.codes:
        raise CalmError(f"--positive is {' or '.join(map(quoted, labels))}, not {quoted(positive)}")
    return labels if code == target.codes[1] else labels[::-1]


def _task_of(y: Any) -> Literal["regression", "classification"]:
    return "regression" if y.dtype.kind in "iuf" and y.nunique() != 2 else "classification"


def _comparison(held_out: "HeldOut | None") -> str:
    if held_out is None:
        return "There are too few rows to hold some out, so the model has no score."
    lines = [f"{f'{held_out.rows:,} held-out rows':<24}{'this model':>12}{'plain additive':>18}"]
    for name, value in held_out.calm.items():
        lines.append(f"{name:<24}{value:>12.6g}{held_out.additive[name]:>18.6g}")
    return "\n".join(lines)
