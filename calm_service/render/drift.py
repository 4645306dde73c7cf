"""A table of how far each feature has drifted from the training rows."""

from calm_service.analysis.drift import LARGE_SHIFT, SOME_SHIFT, Drift
from calm_service.analysis.score_drift import ScoreDrift
from calm_service.render.document import Bar, Row, Section
from calm_service.render.numbers import counted, percent

LOWER_BOUND_NOTE = (
    "≥ marks a feature for which the model's file has several deciles in one bin, so that a move "
    "within that bin is not seen. A model that this release has fitted keeps the deciles."
)


def drift_section(drift: Drift, score: ScoreDrift | None) -> Section:
    """List the score and then the features, with the one that has drifted furthest first."""
    title = f"Drift in {counted(drift.rows, 'row')}"
    if not drift.features:
        return Section(title, "<", [["The model keeps no training histograms to compare with."]])
    rows: list[Row] = []
    if score:
        words = ": ".join(filter(None, [score_name(score.is_estimate), score.verdict]))
        rows.append(_row(score.index, False, words))
    for name, found in sorted(drift.features.items(), key=lambda item: -item[1].index):
        remarks = [found.verdict] if found.verdict else []
        if found.missing or found.missing_before:
            remarks.append(f"{percent(found.missing)} missing, was {percent(found.missing_before)}")
        if found.novel_before:
            remarks.append(
                f"{percent(found.novel)} rare or unseen, was {percent(found.novel_before)}"
            )
        elif found.novel:
            remarks.append(f"{percent(found.novel)} beyond the training values")
        words = f"{name}: {'; '.join(remarks)}" if remarks else name
        rows.append(_row(found.index, found.is_lower_bound, words))
    note = (
        "PSI, the population stability index, compares these rows with the training rows, over "
        "the training deciles or levels. "
        f"Under {SOME_SHIFT} is stable, and over {LARGE_SHIFT} is a large shift."
    )
    if any(found.is_lower_bound for found in drift.features.values()):
        note += f" {LOWER_BOUND_NOTE}"
    return Section(title, "><<", rows, ["PSI", "", "feature"], note)


def index_words(index: float, is_lower_bound: bool) -> str:
    """Write a stability index."""
    return f"{'≥' * is_lower_bound}{index:.3f}"


def score_name(is_estimate: bool) -> str:
    """Name the score, in a list of features."""
    return "(the score, against an estimate)" if is_estimate else "(the score)"


def _row(index: float, is_lower_bound: bool, words: str) -> Row:
    return [index_words(index, is_lower_bound), Bar(min(index / (2 * LARGE_SHIFT), 1)), words]
