"""Writing a model's report."""

from pathlib import Path
from typing import Any

from calm_service.errors import InputError
from calm_service.scoring.examining import Evaluation, Viewable, named_columns
from calm_service.storage.file import PathLike, atomic_write
from calm_service.tables.coding import encode
from calm_service.tables.columns import TableLike
from calm_service.views.drift import drift_section, measure_drift
from calm_service.views.report.page import report_page

_MOST_DIAGRAMS = 11


def write_report(
    model: Viewable, path: PathLike, X: TableLike, y: Any, title: str | None, label: str = "y"
) -> None:
    card, measured, diagrams, drifts = model._card(), [], [], []
    if y is not None:
        if X is None:
            raise InputError("y was given without X")
        evaluation = Evaluation(model, X, y, label)
        measured.append(evaluation.accuracy({}))
        if card.classes is not None:
            diagrams = evaluation.reliability(None, _MOST_DIAGRAMS)
    if X is not None and not card.of_logits:
        coded = encode(named_columns(model, X), card.schema)
        if not len(coded):
            raise InputError("there are no rows to report on")
        drifts = measure_drift(card, coded)
        measured.append(drift_section(drifts, len(coded)))
    page = report_page(card, title or Path(path).stem, measured, diagrams, drifts)
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
