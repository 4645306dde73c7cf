"""A model's figures for each value of a column, such as a month or a protected group."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.analysis.accuracy import Measures, main_measures
from calm_service.analysis.approvals import Cutoff, relative_rates, weighted_shares
from calm_service.analysis.evaluation import Evaluation, ScoredRows
from calm_service.analysis.groups import Groups
from calm_service.analysis.intervals import Estimate
from calm_service.analysis.outcomes import GroupOutcome, Outcomes
from calm_service.analysis.performance import OutputPerformance, measure_outputs
from calm_service.analysis.score_drift import ScoreDrift, drift_of_scores
from calm_service.definition.arrays import Booleans, Floats


@dataclass(frozen=True)
class Approvals:
    """What a cut-off does to some rows.

    Attributes
    ----------
    rate : Estimate
        The share that is approved, of all the rows, labelled or not.
    relative : Estimate
        That over the highest rate of any group with 2% of the rows.
    approved, declined : GroupOutcome or None
        The outcome on each side, where it has labelled rows.
    """

    rate: Estimate
    relative: Estimate
    approved: GroupOutcome | None
    declined: GroupOutcome | None


@dataclass(frozen=True)
class Segment:
    """The rows that have one value of a column.

    Attributes
    ----------
    name : str
    rows : int
    share : float
        Its share of the weight.
    predicted : list of float
        Each output's mean prediction, per unit of exposure, with unlabelled rows too.
    score_drift : ScoreDrift or None
        Of its scores from those of all the training rows.
    approvals : Approvals or None
    measures : dict of str to Estimate
        The `main_measures` of its labelled rows.
    outputs : list of OutputPerformance
        Empty where it has no labelled rows.
    """

    name: str
    rows: int
    share: float
    predicted: list[float]
    score_drift: ScoreDrift | None
    approvals: Approvals | None
    measures: Measures
    outputs: list[OutputPerformance]


@dataclass(frozen=True)
class Segmenter:
    """A scored table, ready to be divided. `scores` are its `summed_terms`, if they can drift."""

    scored: ScoredRows
    evaluation: Evaluation | None
    labels: tuple[Any, ...]
    scores: Floats | None
    cutoff: Cutoff | None

    def segments(self, groups: Groups) -> list[Segment]:
        """Measure each group that has any weight."""
        weights, count = self.scored.weights, len(groups.names)
        shares = np.bincount(groups.places, weights, count) / weights.sum()
        approvals = self.approvals(groups)
        outcomes = self.evaluation and self.evaluation.outcomes()
        labelled = groups.of_rows(self._labelled).members()
        found = []
        for i, (rows, known) in enumerate(zip(groups.members(), labelled, strict=True)):
            if shares[i]:
                own = outcomes.of_rows(known) if outcomes and len(known) else None
                share = float(shares[i])
                found.append(self._segment(groups.names[i], rows, share, approvals[i], own))
        return found

    def approvals(self, groups: Groups) -> list[Approvals | None]:
        """What the cut-off does to each group."""
        count, weights = len(groups.names), self.scored.weights
        if self.cutoff is None:
            return [None] * count
        approved = self.cutoff.approves(self.scored.predicted)
        rates = weighted_shares(groups, approved, weights)
        shares = np.bincount(groups.places, weights, count) / weights.sum()
        sides: list[GroupOutcome | None] = [None] * (2 * count)
        if self.evaluation:
            cells = Groups(["approved", "declined"] * count, groups.places * 2 + ~approved)
            sides = self.evaluation.outcomes().in_groups(cells.of_rows(self._labelled))
        relative = relative_rates(groups, rates, shares)
        return list(map(Approvals, rates, relative, sides[::2], sides[1::2]))

    @property
    def _labelled(self) -> Booleans:
        rows = len(self.scored.weights)
        return self.evaluation.labelled if self.evaluation else np.zeros(rows, bool)

    def _segment(
        self,
        name: str,
        rows: NDArray[np.intp],
        share: float,
        approvals: Approvals | None,
        outcomes: Outcomes | None,
    ) -> Segment:
        scored, drift, measures, outputs = self.scored, None, Measures(), list[OutputPerformance]()
        weights = scored.weights[rows]
        volume = weights * scored.exposure[rows]
        predicted = np.atleast_1d(volume @ scored.predicted[rows] / (volume.sum() or np.nan))
        if self.scores is not None:
            drift = drift_of_scores(scored.predictor, self.scores[rows], weights)
        if outcomes:
            outputs = measure_outputs(outcomes, self.labels)
            measures = main_measures(outcomes) if len(outputs) > 1 else outputs[0].measures
        means = predicted.tolist()
        return Segment(name, len(rows), share, means, drift, approvals, measures, outputs)
