"""`calm calibrate`."""

import math
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from calm_service.cli.outputs import check_no_table, check_output, check_replacement
from calm_service.cli.table_flags import name_list, with_table_flags
from calm_service.errors import CalmError, InputError, printable, quoted
from calm_service.files.options import TableOptions

if TYPE_CHECKING:
    from calm_service.calibration.base import BaseCalibrator
    from calm_service.calibration.table import CalibrationTable
    from calm_service.calibration.validation import Comparison
    from calm_service.cli.labelled_rows import LabelledRows
    from calm_service.model import Model

app = typer.Typer()

_WORST_SHOWN = 10
_FARTHEST_FACTOR = 5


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
    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The outcome, if not named as the model's target."),
    ] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="The category.")] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="n for a row that was sampled at 1 in n.")
    ] = None,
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
        str | None,
        Option(
            metavar="COLUMNS", help='With no MODEL: the logit, or one a class. [default: "logit"]'
        ),
    ] = None,
    classes: Annotated[
        str | None,
        Option(metavar="A,B,C", help="Their labels, if neither the columns' names nor 0,1,2."),
    ] = None,
    source: Annotated[
        str | None,
        Option(metavar="NAME", help="With no MODEL: what made the logits. It decides the digest."),
    ] = None,
    folds: Annotated[int, Option(min=2, max=100, help="For the cross-validation.")] = 5,
    *,
    options: TableOptions,
) -> None:
    """Calibrate a model's probabilities, counts or amounts, or a file of logits, per category.

    With MODEL alone and --method streaming, attach a calibrator that learns from feedback,
    starting from the one that MODEL has.
    """
    from calm_service.calibration.category import CategoryCalibrator
    from calm_service.calibration.events import TWO_CLASSES_ONLY
    from calm_service.cli.labelled_rows import ColumnNames, read_labelled
    from calm_service.files.reading import naming_file
    from calm_service.model import Model, load

    calibrator = _calibrator(method, half_life, gate)
    if len(paths) > 2:
        raise CalmError("give a model and one file of data; quote a glob")
    if label is None and len(paths) == 2:
        label = load(paths[0]).target
    if weight is not None and (label is None or method == "anchor"):
        raise CalmError("--weight needs --label, and a method other than anchor")
    if label is None and (len(paths) == 2 or method != "streaming"):
        raise CalmError("name the column of outcomes with --label")
    data = None if label is None else paths.pop()
    if data is not None and data.endswith(".calm"):
        raise CalmError(f"{data} is a model: give a file of labelled rows after it")
    if output is not None:
        check_output(output, data)
        check_no_table(output)
    model = given = load(paths[0]) if paths else None
    logits = name_list(logit or "logit")
    labels: Sequence[Any] = name_list(classes)
    if model is not None and model.logit_source is not None:
        if model.link == "softmax" and logit is None:
            logits, labels = model.feature_names, labels or model.classes or ()
        source, model = source or model.logit_source, None
    if model is not None and (logit or source or classes):
        raise CalmError("--logit, --classes and --source are for a file of logits, with no model")
    if labels and (len(logits) == 1 or len(labels) != len(logits)):
        raise CalmError("--classes needs a label for each of two or more columns of --logit")
    link = ("softmax" if len(logits) > 1 else "logit") if model is None else model.link
    if link == "identity":
        raise CalmError(f"{paths[0]} cannot be calibrated: its score is not a logit or a logarithm")
    if link != "logit" and method != "category":
        raise CalmError(f"--method {method} does not apply: {TWO_CLASSES_ONLY}, the default method")
    if link == "log":
        calibrator = CategoryCalibrator("log")

    if data is not None and label is not None:
        with naming_file(data):
            rows = read_labelled(
                model, data, options, ColumnNames(label, by, weight, logits, labels)
            )
        _fit(calibrator, rows, data, folds, model)
        labels = rows.classes or ()
        if given is not None and given.calibrator is not None and output is not None:
            was = "" if given.calibrate_by is None else f" by {quoted(given.calibrate_by)}"
            print(f"The earlier calibration{was} is replaced, not built on.", file=sys.stderr)
    elif given is not None and given.calibrator is not None:
        by = _resume(calibrator, given, by)
    if output is None:
        print("nothing was saved: give -o for that", file=sys.stderr)
    elif model is None:
        if link == "logit":
            alone = Model.of_logits(calibrator, source=source or "")
        else:
            # It takes the columns of the file that it was fitted on.
            alone = Model.of_logits(calibrator, source=source or "", classes=labels, columns=logits)
            alone = alone.with_calibrator(calibrator, by)
        check_replacement(output, alone)
        alone.save(output)
        inputs = ", ".join(map(quoted, alone.input_names))
        print(printable(f"Wrote {output}: a calibrator of the columns {inputs}."), file=sys.stderr)
    else:
        model.with_calibrator(calibrator, by).save(output)
        print(printable(f"Wrote {output}."), file=sys.stderr)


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


def _resume(streaming: Any, model: "Model", by: str | None) -> str | None:
    """Start `streaming` from the model's calibrator, and give the column of its categories."""
    from calm_service.calibration.anchor import AnchorCalibrator
    from calm_service.calibration.category import fixed_calibrator
    from calm_service.calibration.table import CalibrationTable
    from calm_service.data.columns import folded

    earlier, was = model.calibrator, model.calibrate_by
    table = earlier.table()
    if isinstance(earlier, AnchorCalibrator):
        warnings.warn(f"probabilities will not be clipped to {table.clip}", stacklevel=1)
    if by and was and table.categories and model.logit_source is None and folded(by) != folded(was):
        warnings.warn(
            f"the calibration by {quoted(was)} is dropped: every {quoted(by)} starts from its "
            "pooled line",
            stacklevel=1,
        )
        earlier = fixed_calibrator(CalibrationTable((), table.slopes[-1:], table.biases[-1:]))
    streaming.max_categories = max(
        getattr(earlier, "max_categories", streaming.max_categories), len(table.categories)
    )
    streaming.half_life = streaming.half_life or getattr(earlier, "half_life", None)
    streaming.start_from(earlier)
    return by or was


def _fit(
    calibrator: "BaseCalibrator", rows: "LabelledRows", data: str, folds: int, model: "Model | None"
) -> None:
    from calm_service.calibration.anchor import AnchorCalibrator
    from calm_service.calibration.categories import Categories, spelled
    from calm_service.calibration.plausibility import (
        LEAST_CATEGORY_ROWS,
        check_not_identifiers,
        without_rare,
    )
    from calm_service.calibration.validation import MEASURES, cross_validate
    from calm_service.files.reading import naming_file

    events, categories, names = rows.events, rows.categories, rows.names
    with naming_file(data):
        if len(events.labels) < folds:
            raise InputError(f"{folds} folds need {folds} rows, but there are {len(events.labels)}")
        if events.labels.min() == events.labels.max():
            raise InputError(
                f"every row has the same {quoted(names.label)}, but both outcomes are needed"
            )
        check_not_identifiers(events, names.by or "")
        least = 1 if isinstance(calibrator, AnchorCalibrator) else LEAST_CATEGORY_ROWS
        category = None if names.by is None else without_rare(events, categories, least)
        if category is not None:
            codes, categories = Categories().extended(category)
            events = replace(events, codes=codes)
        given: dict[str, Any] = {"weights": events.weights} if names.weight else {}
        if model is not None and model.definition.inputs.exposure is not None:
            # The events' logarithms allow for it already.
            given["exposure"] = 1
        calibrator.fit(events.logits, events.labels, category, **given)
    if rows.unexposed:
        print(f"Rows with no exposure and no claim, left out: {rows.unexposed:,}", file=sys.stderr)
    measures = MEASURES[calibrator.table().link]
    overall, by_code = cross_validate(calibrator, events, folds, rows.loss)
    each = {spelled(categories.levels[code - 1]): row for code, row in by_code.items()}
    _print_table(overall, each, measures, folds, len(categories.levels), _deviance_note(model))
    if category is not None and category.null_count:
        print(f"Rows of no category or a rare one, under the pooled line: {category.null_count:,}")
    if overall.is_harmed and not isinstance(calibrator, AnchorCalibrator):
        raise CalmError(
            f"nothing was saved: calibration makes the held-out {measures[0]} clearly worse"
        )
    if model is not None:
        _warn_of_slips(calibrator.table(), rows)
    if round(overall.after.loss, 5) > round(overall.before.loss, 5):
        warnings.warn(
            f"calibration makes the held-out {measures[0]} worse: "
            f"{overall.before.loss:.5f} before, {overall.after.loss:.5f} after",
            stacklevel=1,
        )
    if harmed := [quoted(name) for name, row in each.items() if row.is_harmed]:
        more = f" and {len(harmed) - _WORST_SHOWN} more" if len(harmed) > _WORST_SHOWN else ""
        warnings.warn(
            f"calibration is clearly worse for {', '.join(harmed[:_WORST_SHOWN])}{more}",
            stacklevel=1,
        )


def _warn_of_slips(table: "CalibrationTable", rows: "LabelledRows") -> None:
    """A calibration can fit its rows well, though they are the wrong rows."""
    label = quoted(rows.names.label)
    if rows.are_training_rows:
        warnings.warn(
            "these rows are spread exactly as the model's training rows. A calibration on those "
            "makes it too sure of new ones, whatever the table says",
            stacklevel=1,
        )
    if table.slopes[-1] < 0:
        warnings.warn(
            f"the calibration turns the model around, so that a higher score is less likely: "
            f"check that {label} has the classes the model's way round",
            stacklevel=1,
        )
    if table.link == "log" and abs(table.biases[-1]) > math.log(_FARTHEST_FACTOR):
        warnings.warn(
            f"every prediction is multiplied by about {math.exp(table.biases[-1]):.2g}: check that "
            f"{label} and any exposure are in the units of training",
            stacklevel=1,
        )


def _deviance_note(model: "Model | None") -> str:
    from calm_service.analysis.deviance import Deviance

    if model is None or model.link != "log":
        return ""
    exposure = model.definition.inputs.exposure
    unit = "row" if exposure is None else f"unit of {exposure}"
    return f"Deviance is per {unit}: {Deviance.of(model.definition).name}."


def _print_table(
    overall: "Comparison",
    each: dict[str, "Comparison"],
    measures: Sequence[str],
    folds: int,
    categories: int,
    key: str,
) -> None:
    from calm_service.render.document import Section, as_text

    def cells(name: str, row: "Comparison") -> list[str]:
        pairs = zip(row.before, row.after, strict=True)
        return [
            name,
            f"{row.rows:,}",
            *(f"{before:,.4f} → {after:,.4f}" for before, after in pairs),
        ]

    worst = [cells(*named) for named in list(each.items())[:_WORST_SHOWN]]
    note = (
        f"The worst {len(worst)} of {categories:,} categories, by calibration error for their size."
    )
    section = Section(
        f"Before → after calibration, on held-out rows ({folds} folds)",
        "<>>>>",
        [cells("(all)", overall), *worst],
        ("category", "rows", *measures),
        f"{note} {key}".strip() if categories > _WORST_SHOWN else key,
    )
    print(as_text([section]))
