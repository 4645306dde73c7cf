"""All that the report says of a model on a table. The page and the JSON both show this."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calm_service.analysis.accuracy import Measures, all_measures
from calm_service.analysis.approvals import ApprovedSide, Cutoff
from calm_service.analysis.drift import Drift, drift_of_coded
from calm_service.analysis.evaluation import Evaluation, ScoredRows, evaluate_scored
from calm_service.analysis.groups import Groups, column_groups
from calm_service.analysis.performance import (
    CurveOutcomes,
    OutputPerformance,
    along_curves,
    measure_outputs,
)
from calm_service.analysis.profile import ModelProfile
from calm_service.analysis.reason_rates import ReasonRates, measure_reasons
from calm_service.analysis.rows import named_columns
from calm_service.analysis.score_drift import ScoreDrift, drift_of_scores
from calm_service.analysis.segments import Approvals, Segment, Segmenter
from calm_service.calibration.events import flat, read_weights
from calm_service.data.coding import encode
from calm_service.data.columns import TableLike, column_names, select_columns
from calm_service.data.row_hashes import row_hashes
from calm_service.definition.arrays import Floats
from calm_service.errors import InputError, quoted
from calm_service.scoring.predictor import Predictor
from calm_service.scoring.scores import check_reasons

# Repeated rows are told of from this share, if there are so many times more than shuffled
# columns give.
_TELLING_COPIES, _TIMES_CHANCE = 0.1, 10


@dataclass(frozen=True)
class Study:
    """What a user gives beside the table, as `Model.save_report` has it.

    `label` and `weight` are what the labels and the weights are called, in errors and on the
    page, and `source` is what the table is.
    """

    y: Any = None
    weights: Any = None
    by: str | Sequence[str] | Mapping[str, Any] | None = None
    cutoff: float | None = None
    approve: ApprovedSide = "below"
    reasons: int = 4
    label: str = "y"
    weight: str = "weights"
    source: str | None = None

    def checked_weights(self) -> Floats | None:
        """The weights as numbers, of which at least one is positive."""
        weights = None if self.weights is None else read_weights(self.weights, self.weight)
        if weights is not None and len(weights) and not weights.any():
            raise InputError(f"{quoted(self.weight)} is 0 in every row", column=self.weight)
        return weights

    def scored(self, predictor: Predictor, X: TableLike) -> ScoredRows:
        """Score the table, with these weights."""
        scored = ScoredRows.of(predictor, X, self.checked_weights())
        if not len(scored.weights) and self.y is None:
            raise InputError("there are no rows to report on")
        return scored

    def groupings(self, X: TableLike, scored: ScoredRows) -> dict[str, Groups]:
        """Divide the rows by each column of `by`."""
        by = [self.by] if isinstance(self.by, str) else () if self.by is None else self.by
        if isinstance(by, Mapping):
            columns = {str(name): flat(column) for name, column in by.items()}
        elif isinstance(by, Sequence) and all(isinstance(name, str) for name in by):
            table = named_columns(scored.predictor, X) if column_names(X) is None else X
            columns = {name: select_columns(table, (name,))[1][0] for name in by}
        else:
            raise InputError("by takes a column's name, a list of names, or a dict of columns")
        return {name: column_groups(name, each, scored.weights) for name, each in columns.items()}


@dataclass(frozen=True)
class Validation:
    """A model's figures on a table.

    Attributes
    ----------
    study : Study
    scored : ScoredRows
    evaluation : Evaluation or None
        Where there are labels. Without them, `measures`, `outputs` and `curves` are empty.
    measures : dict
        `all_measures` for each of the evaluation's sets of predictions.
    outputs : list of OutputPerformance
    curves : list of CurveOutcomes
        The most important feature's come first.
    cutoff : Cutoff or None
    approvals : Approvals or None
        Over all the rows.
    segments : dict of str to list of Segment
        For each column of the study's `by`.
    drift, score_drift : Drift, ScoreDrift or None
    reasons : ReasonRates or None
    copies : int
        How many rows repeat an earlier one's features, where that is far more than chance gives.
    """

    study: Study
    scored: ScoredRows
    evaluation: Evaluation | None
    measures: dict[str, Measures]
    outputs: list[OutputPerformance]
    curves: list[CurveOutcomes]
    cutoff: Cutoff | None
    approvals: Approvals | None
    segments: dict[str, list[Segment]]
    drift: Drift | None
    score_drift: ScoreDrift | None
    reasons: ReasonRates | None
    copies: int


def validate(profile: ModelProfile, X: TableLike, study: Study) -> Validation:
    """Measure the model on the table `X`."""
    predictor, labels = profile.predictor, profile.output_labels
    cutoff = Cutoff.given(study.cutoff, study.approve, profile.definition)
    check_reasons(study.reasons, "up")
    scored, evaluation = study.scored(predictor, X), None
    if study.y is not None:
        evaluation = evaluate_scored(scored, study.y, study.label)
    groupings = study.groupings(X, scored)
    has_terms = profile.task != "calibrator"
    coded = encode(scored.columns, profile.definition.schema)
    scores = predictor.summed_terms(coded) if profile.summary else None
    measures: dict[str, Measures] = {}
    outputs: list[OutputPerformance] = []
    curves: list[CurveOutcomes] = []
    if evaluation:
        measures = {
            name: all_measures(evaluation.outcomes(name)) for name in evaluation.predictions
        }
        outcomes = evaluation.outcomes()
        outputs = measure_outputs(outcomes, labels)
        known = coded if evaluation.labelled.all() else coded.T.compress(evaluation.labelled, 1).T
        for term in profile.ranked_features if has_terms else ():
            curves += list(along_curves(term, known, outcomes, labels))
    segmenter = Segmenter(scored, evaluation, labels, scores, cutoff)
    return Validation(
        study,
        scored,
        evaluation,
        measures,
        outputs,
        curves,
        cutoff,
        segmenter.approvals(Groups(["all"], np.zeros(len(coded), np.intp)))[0],
        {name: segmenter.segments(groups) for name, groups in groupings.items()},
        drift_of_coded(predictor, coded, scored.weights) if has_terms else None,
        None if scores is None else drift_of_scores(predictor, scores, scored.weights),
        _reasons(scored, study.reasons, cutoff) if has_terms and study.reasons else None,
        _copies(coded) if has_terms and evaluation else 0,
    )


def _copies(coded: Floats) -> int:
    def repeats(columns: Iterable[Floats]) -> int:
        return int(np.count_nonzero(np.diff(np.sort(row_hashes(columns))) == 0))

    if (found := repeats(coded.T)) < _TELLING_COPIES * len(coded):
        return 0
    random = np.random.default_rng(0)
    return found if found > _TIMES_CHANCE * (1 + repeats(map(random.permutation, coded.T))) else 0


def _reasons(scored: ScoredRows, count: int, cutoff: Cutoff | None) -> ReasonRates | None:
    try:
        return measure_reasons(scored, count, cutoff)
    except InputError:  # The rows were scored, so its rules are too deep for contributions.
        return None
