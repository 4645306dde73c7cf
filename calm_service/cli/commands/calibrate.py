"""`calm calibrate`."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from calm_service.cli.table_flags import with_table_flags
from calm_service.errors import CalmError, InputError, quoted
from calm_service.tables.options import TableOptions

if TYPE_CHECKING:
    from calm_service.calibration.base import BaseCalibrator
    from calm_service.calibration.validation import Comparison
    from calm_service.scoring.model import Model

app = typer.Typer()

_WORST_SHOWN = 10


Method = Literal["category", "streaming", "anchor"]


@app.command("calibrate")
@with_table_flags
def calibrate(
    paths: Annotated[
        list[str],
        Argument(
            metavar="[MODEL] [DATA]", help="A .calm file, and rows that it was not fitted on."
        ),
    ],
    label: Annotated[str | None, Option(metavar="COLUMN", help="The outcome.")] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="The category.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Without it, only report.")
    ] = None,
    method: Annotated[
        Method, Option(help="Only a streaming calibrator learns from feedback.")
    ] = "category",
    half_life: Annotated[
        float | None, Option(metavar="EVENTS", help="For streaming: how fast it forgets.")
    ] = None,
    gate: Annotated[
        Literal["global", "label_var", "fisher"] | None,
        Option(help="For anchor: what weighs a category's own temperature."),
    ] = None,
    logit: Annotated[
        str | None, Option(metavar="COLUMN", help='With no MODEL: the logits. [default: "logit"]')
    ] = None,
    source: Annotated[
        str | None,
        Option(metavar="NAME", help="With no MODEL: what made the logits. It decides the digest."),
    ] = None,
    folds: Annotated[int, Option(min=2, max=100, help="For the cross-validation.")] = 5,
    *,
    options: TableOptions,
) -> None:
    """Calibrate a model's probabilities, or a file of logits, per category.

    With MODEL alone and --method streaming, attach a calibrator that has yet to learn.
    """
    from calm_service.scoring.model import Model, load

    calibrator = _calibrator(method, half_life, gate)
    if len(paths) > 2:
        raise CalmError("give a model and one file of data; quote a glob")
    if label is None and (len(paths) == 2 or method != "streaming"):
        raise CalmError("name the column of outcomes with --label")
    data = None if label is None else paths.pop()
    if data is not None and data.endswith(".calm"):
        raise CalmError(f"{data} is a model: give a file of labelled rows after it")
    model = load(paths[0]) if paths else None
    if model is not None and model.logit_source is not None:
        source, model = source or model.logit_source, None
    if model is not None and (logit or source):
        raise CalmError("--logit and --source are for a file of logits, with no model")
    if model is not None and model.link != "logit":
        raise CalmError(f"{paths[0]} cannot be calibrated: its score is not a logit")

    if data is not None and label is not None:
        _fit(calibrator, model, data, options, label, by, logit or "logit", folds)
    if output is None:
        print("nothing was saved: give -o for that", file=sys.stderr)
    elif model is None:
        Model.of_logits(calibrator, source=source or "").save(output)
    else:
        model.with_calibrator(calibrator, by).save(output)


def _calibrator(method: Method, half_life: float | None, gate: str | None) -> "BaseCalibrator":
    from calm_service.calibration.anchor import AnchorCalibrator
    from calm_service.calibration.category import CategoryCalibrator
    from calm_service.calibration.streaming import StreamingCalibrator

    if half_life is not None and method != "streaming":
        raise CalmError("--half-life needs --method streaming")
    if gate is not None and method != "anchor":
        raise CalmError("--gate needs --method anchor")
    if method == "anchor":
        return AnchorCalibrator(gate or "global")
    return StreamingCalibrator(half_life) if method == "streaming" else CategoryCalibrator()


def _fit(
    calibrator: "BaseCalibrator",
    model: "Model | None",
    data: str,
    options: TableOptions,
    label: str,
    by: str | None,
    logit: str,
    folds: int,
) -> None:
    from calm_service.calibration.categories import Categories, spelled
    from calm_service.calibration.events import read_events
    from calm_service.calibration.validation import cross_validate
    from calm_service.tables.files import naming_file

    with naming_file(data):
        logits, labels, category = _read(model, data, options, label, by, logit)
        if len(logits) < folds:
            raise InputError(f"{folds} folds need {folds} rows, but there are {len(logits)}")
        calibrator.fit(logits, labels, category)
    events, categories = read_events(Categories(), logits, labels, category, None)
    overall, by_code = cross_validate(calibrator, events, folds)
    each = {spelled(categories.levels[code - 1]): row for code, row in by_code.items()}
    _print_table(overall, each, folds, len(categories.levels))
    if overall.after.log_loss > overall.before.log_loss:
        warnings.warn(
            "calibration makes the held-out log loss worse: "
            f"{overall.before.log_loss:.5f} before, {overall.after.log_loss:.5f} after",
            stacklevel=1,
        )
    if harmed := [quoted(name) for name, row in each.items() if row.is_harmed]:
        more = f" and {len(harmed) - _WORST_SHOWN} more" if len(harmed) > _WORST_SHOWN else ""
        warnings.warn(
            f"calibration is clearly worse for {', '.join(harmed[:_WORST_SHOWN])}{more}",
            stacklevel=1,
        )
    if events.labels.min() == events.labels.max():
        warnings.warn(
            f"every row has the same {quoted(label)}, so the calibrator will favour it everywhere",
            stacklevel=1,
        )


def _read(
    model: "Model | None", data: str, options: TableOptions, label: str, by: str | None, logit: str
) -> tuple[Any, Any, Any]:
    """The logits, the labels and the categories."""
    from calm_service.calibration.categories import Categories
    from calm_service.calibration.labels import binary_labels
    from calm_service.model.schema import Feature
    from calm_service.tables.columns import folded, match_names
    from calm_service.tables.files import read_table

    schema = (Feature(logit),) if model is None else model.schema
    names = [feature.name for feature in schema]
    if folded(label) in map(folded, [*names, by or ""]):
        raise CalmError(f"{quoted(label)} cannot be both the label and an input")
    extra = [] if by is None or folded(by) in map(folded, names) else [by]
    table = read_table(data, options, schema, extra=[label], categorical=extra)
    category = table[by] if extra else None
    if by is not None and not extra:
        # Spellings that the model takes for one level are one category.
        feature = schema[match_names(names, [by])[0]]
        codes, categories = Categories(feature.levels or ()).extended(table[feature.name])
        by_code = (None, *categories.levels)
        category = [by_code[code] for code in codes.tolist()]
    if model is None or model.classes is None:
        return table[logit], table[label], category
    logits = model.decision_function(table)
    return logits, binary_labels(table[label], model.classes, label), category


def _print_table(
    overall: "Comparison", each: dict[str, "Comparison"], folds: int, categories: int
) -> None:
    from calm_service.views.document import Section, as_text

    def cells(name: str, row: "Comparison") -> list[str]:
        pairs = zip(row.before, row.after, strict=True)
        return [name, f"{row.rows:,}", *(f"{before:.4f} → {after:.4f}" for before, after in pairs)]

    worst = [cells(*named) for named in list(each.items())[:_WORST_SHOWN]]
    note = (
        f"The worst {len(worst)} of {categories:,} categories, by calibration error for their size."
    )
    section = Section(
        f"Before → after calibration, on held-out rows ({folds} folds)",
        "<>>>>",
        [cells("(all)", overall), *worst],
        ("category", "rows", "log loss", "Brier score", "calibration error"),
        note if categories > _WORST_SHOWN else "",
    )
    print(as_text([section]))
