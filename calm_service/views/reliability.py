"""Whether probabilities mean what they say, overall and by category."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration.metrics import calibration_error
from calm_service.model.arrays import Floats
from calm_service.views.axis import Axis
from calm_service.views.numbers import counted

_MOST_BINS, _LEAST_ROWS_A_BIN = 10, 30


@dataclass(frozen=True)
class ReliabilityLine:
    """For each bin of rows, its mean probability and its share of positive labels."""

    label: str
    predicted: Floats
    observed: Floats


@dataclass(frozen=True)
class Reliability:
    title: str
    lines: list[ReliabilityLine]

    @property
    def axis(self) -> Axis:
        """Short of 1 where the positive class is rare."""
        top = max(max(line.predicted.max(), line.observed.max()) for line in self.lines) or 1.0
        top = 1.0 if top > 0.5 else top
        return Axis(-0.03 * top, 1.03 * top)


def reliability(
    probabilities: Mapping[str, Floats],
    labels: Floats,
    groups: NDArray[np.intp],
    names: Sequence[str],
    max_categories: int | None,
) -> list[Reliability]:
    """A diagram of all rows, then one for each of the largest `groups`, which index `names`."""
    counts = np.bincount(groups, minlength=len(names))
    largest = [g for g in np.argsort(-counts, kind="stable")[:max_categories] if counts[g]]
    subsets = [("All", np.arange(len(labels)))]
    subsets += [(names[g], np.flatnonzero(groups == g)) for g in largest]
    return [
        Reliability(
            f"{name} ({counted(len(rows), 'row')})",
            [_line(stage, p[rows], labels[rows]) for stage, p in probabilities.items()],
        )
        for name, rows in subsets
    ]


def _line(stage: str, probability: Floats, labels: Floats) -> ReliabilityLine:
    count = np.clip(len(labels) // _LEAST_ROWS_A_BIN, 1, _MOST_BINS)
    cuts = np.quantile(probability, np.arange(1, count) / count)
    _, bins = np.unique(np.searchsorted(cuts, probability), return_inverse=True)
    rows = np.bincount(bins)
    label = f"{stage}: error {calibration_error(probability, labels):.3f}"
    return ReliabilityLine(
        label, np.bincount(bins, probability) / rows, np.bincount(bins, labels) / rows
    )
