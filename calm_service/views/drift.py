"""How far a table's columns are from the training histograms."""

from dataclasses import dataclass

import numpy as np

from calm_service.model.arrays import Floats
from calm_service.model.summary import FeatureSummary
from calm_service.views.card import FeatureCard, ModelCard, level_places
from calm_service.views.document import Bar, Row, Section
from calm_service.views.numbers import counted, percent

_GROUPS = 10
_SOME, _LARGE = 0.1, 0.25  # the customary thresholds of the index
_LEAST_SHARE = 1e-4  # so that an empty group has a logarithm


@dataclass(frozen=True)
class Drift:
    """Shares of the new rows: in each training bin, missing, and `novel`: an unseen level, or a
    number outside the training range. `chance` is an `index` that sampling alone seldom exceeds.
    """

    name: str
    histogram: Floats
    missing: float
    missing_before: float
    novel: float
    index: float
    chance: float

    @property
    def verdict(self) -> str:
        if self.index < _SOME:
            return ""
        if self.index < self.chance:
            return "too few rows to tell"
        return "some shift" if self.index < _LARGE else "large shift"


def measure_drift(card: ModelCard, coded: Floats) -> list[Drift]:
    """For each feature in order; nothing if the model keeps no histograms."""
    return [_drift(f, f.summary, coded[:, f.terms.feature]) for f in card.features if f.summary]


def drift_section(drifts: list[Drift], rows: int) -> Section:
    title = f"Drift in {counted(rows, 'row')}"
    if not drifts:
        return Section(title, "<", [["The model keeps no training histograms to compare with."]])
    table: list[Row] = []
    for drift in sorted(drifts, key=lambda d: -d.index):
        remarks = [drift.verdict] if drift.verdict else []
        if drift.missing or drift.missing_before:
            remarks.append(f"{percent(drift.missing)} missing, was {percent(drift.missing_before)}")
        if drift.novel:
            remarks.append(f"{percent(drift.novel)} beyond the training values")
        words = f"{drift.name}: {'; '.join(remarks)}" if remarks else drift.name
        table.append([f"{drift.index:.3f}", Bar(min(drift.index / (2 * _LARGE), 1)), words])
    note = (
        "PSI, the population stability index, compares these rows with the training rows. "
        f"Under {_SOME} is stable, and over {_LARGE} is a large shift."
    )
    return Section(title, "><<", table, ["PSI", "", "feature"], note)


def _drift(card: FeatureCard, summary: FeatureSummary, values: Floats) -> Drift:
    known, trained = values[~np.isnan(values)], summary.histogram
    if card.feature.levels is None:
        bins = np.searchsorted(summary.edges[1:-1], known, side="right")
        seen = (known >= summary.edges.min(initial=np.inf)) & (
            known <= summary.edges.max(initial=-np.inf)
        )
        order = np.arange(len(trained))
    else:
        bins = level_places(card.feature, known)
        seen = bins < len(trained)
        order = np.argsort(-trained, kind="stable")
    histogram = np.bincount(bins[seen], minlength=len(trained)) / len(values)
    missing, novel = 1 - len(known) / len(values), float((~seen).sum() / len(values))
    # Neighbouring bins, or rare levels, are pooled to about a tenth of the rows.
    middles = np.cumsum(trained[order]) - trained[order] / 2
    groups = np.unique((middles * _GROUPS).astype(int), return_inverse=True)[1]
    before = np.append(np.bincount(groups, trained[order]), [summary.missing_share, 0])
    after = np.append(np.bincount(groups, histogram[order]), [missing, novel])
    before, after = np.maximum([before, after], _LEAST_SHARE)
    index = float((after - before) @ np.log(after / before))
    # Without drift, rows × index is about chi-squared, and more where a group is empty.
    chance = 6 * len(before) / len(values)
    return Drift(card.name, histogram, missing, summary.missing_share, novel, index, chance)
