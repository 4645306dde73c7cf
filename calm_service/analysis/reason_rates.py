"""How often each reason is given."""

from dataclasses import dataclass

import numpy as np

from calm_service.analysis.approvals import Cutoff
from calm_service.analysis.evaluation import ScoredRows
from calm_service.scoring.predictor import Wanted
from calm_service.scoring.scores import Direction, Options


@dataclass(frozen=True)
class ReasonRate:
    """The shares of the rows that get the reason `name` first, and that get it at all."""

    name: str
    first: float
    given: float


@dataclass(frozen=True)
class ReasonRates:
    """The reasons of `rows`, which are those declined where there is a cut-off.

    Attributes
    ----------
    rows : int
    count : int
        The most reasons that a row is given.
    direction : {"up", "down"}
        Which way a reason moves the score: away from approval.
    reasons : list of ReasonRate
        Every reason, the most often given first.
    none : float
        The share of the rows that have no reason in that direction.
    """

    rows: int
    count: int
    direction: Direction
    reasons: list[ReasonRate]
    none: float


def measure_reasons(scored: ScoredRows, count: int, cutoff: Cutoff | None) -> ReasonRates:
    """Count each row's `count` largest reasons, by the row's weight."""
    names, weights = scored.predictor.definition.reason_names, scored.weights
    count = min(count, len(names))
    direction: Direction = "down" if cutoff and cutoff.approve == "above" else "up"
    if cutoff:
        weights = weights * ~cutoff.approves(scored.predicted)
    if not weights.any():
        return ReasonRates(0, count, direction, [], 0.0)
    options = Options(reasons=count, direction=direction)
    # Of many classes the reasons are the predicted one's, so the prediction is asked for too.
    given = scored.predictor.run(scored.columns, options, Wanted(prediction=True)).reason_features
    sums = [np.bincount(place + 1, weights, len(names) + 1) for place in given.T]
    shares = np.array(sums, np.float64) / weights.sum()
    firsts, totals = shares[0, 1:].tolist(), shares[:, 1:].sum(axis=0).tolist()
    rates = sorted(map(ReasonRate, names, firsts, totals), key=lambda r: (-r.given, -r.first))
    return ReasonRates(int(np.count_nonzero(weights)), count, direction, rates, float(shares[0, 0]))
