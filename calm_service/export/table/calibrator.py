"""A calibrator as rows of the table. They can be read or deleted, but not edited."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calm_service.export.table.cells import TableLine
from calm_service.export.table.rules import FALLBACK_RULE, class_cells
from calm_service.export.table.words import spelled_level, spelled_name
from calm_service.scoring.predictor import Predictor

_FITTED = (
    "a calibrator is fitted by calm calibrate; leave its rows as they were, or delete them all"
)


class CalibratorRow(NamedTuple):
    label: str
    rule: str
    band: str
    value: float


def calibrator_rows(predictor: Predictor) -> Iterator[CalibratorRow]:
    """For each category, the slope that multiplies the score and the bias that is then added."""
    if predictor.calibrator is None:
        return
    table, by = predictor.calibrator.table(), predictor.calibrate_by
    rules = [f"{spelled_name(by or '')} is {spelled_level(level)}" for level in table.categories]
    lines = list(zip([*rules, FALLBACK_RULE], table.slopes.tolist(), table.biases, strict=True))
    if by is None or not rules:
        lines = [("", *lines[-1][1:])]
    labels = class_cells(predictor.definition)
    for rule, slope, biases in lines:
        if table.link != "log" or slope != 1:
            yield CalibratorRow("", rule, "slope", slope)
        for label, bias in zip(labels, np.ravel(biases).tolist(), strict=True):
            yield CalibratorRow(label, rule, "bias", bias)
    if tuple(table.clip) != (0, 1):
        yield CalibratorRow("", "", "least probability", float(table.clip[0]))
        yield CalibratorRow("", "", "greatest probability", float(table.clip[1]))


def check_unedited(lines: Sequence[TableLine], original: Predictor, decimal: str | None) -> None:
    """Refuse calibrator rows that are not the `original`'s, unless there are none."""
    left = {row[:3]: row.value for row in calibrator_rows(original)}
    for line in lines:
        exact = left.pop((line.text("class"), line.text("rule"), line.text("band")), None)
        if exact is None:
            raise line.fault("term", _FITTED)
        for column in ("value", "factor"):
            if (number := line.number(column, decimal)) is None and column == "factor":
                continue
            was = exact if column == "value" else math.exp(min(exact, 700))
            if number is None or not math.isclose(number, was, rel_tol=1e-8, abs_tol=1e-8):
                raise line.fault(column, _FITTED)
    if lines and left:
        raise lines[-1].fault("term", f"a row is missing: {_FITTED}")
