"""How near predictions came to their labels, with intervals."""

import math

import numpy as np

from calm_service.analysis.evaluation import Evaluation
from calm_service.analysis.intervals import Estimate, Statistic, share_estimate
from calm_service.analysis.outcomes import Outcomes
from calm_service.analysis.ranking import TOP, Ranking, can_rank
from calm_service.analysis.reliability import forecasts
from calm_service.analysis.rows import effective_rows
from calm_service.calibration.metrics import calibration_error
from calm_service.definition.arrays import Floats

Measures = dict[str, Estimate]

_BRIEF = (
    *("RMSE", "mean absolute error", "R²", "accuracy", "AUC"),
    *("log loss", "Brier score", "calibration error"),
)
# With fewer events, or fewer other rows, a ranking's influences say little of its error.
_FEWEST_EVENTS = 5


def measure_accuracy(evaluation: Evaluation) -> dict[str, dict[str, float]]:
    """Return the few measures that a summary shows, by name, for each set of predictions."""
    definition, found = evaluation.predictor.definition, {}
    names = [name for name in _BRIEF if name != "AUC" or len(definition.terms) == 1]
    names += ["deviance", "deviance explained"] if definition.link == "log" else []
    for stage in evaluation.predictions:
        measures = all_measures(evaluation.outcomes(stage))
        found[stage] = {name: measures[name].value for name in names if name in measures}
    return found


def all_measures(outcomes: Outcomes) -> Measures:
    """Return each measure that suits the model and that these labels define."""
    rest = _of_classes if outcomes.deviance.power is None else _of_values
    return main_measures(outcomes) | rest(outcomes)


def main_measures(outcomes: Outcomes) -> Measures:
    """Return those of the ranking and the deviance. Of many classes, AUC is their mean."""
    measures: Measures = {}
    is_sure = all(_has_enough_events(each) for each in outcomes.by_class if can_rank(each))
    ranking = Ranking(outcomes) if outcomes.predicted.ndim == 1 and can_rank(outcomes) else None
    if area := ranking.concordance() if ranking else concordance(outcomes):
        measures["AUC"] = area.on_logit_scale()
        measures["Gini"] = measures["AUC"].scaled(2, -1)
    if outcomes.deviance.power is not None:
        measures.pop("AUC", None)
    elif ranking:
        measures["KS"] = ranking.ks()
    if ranking:
        measures["lift"] = _lift(ranking.lift())
    if not is_sure:
        measures = {name: Estimate(found.value) for name, found in measures.items()}
    losses = row_deviances(outcomes, outcomes.predicted)
    measures["deviance"] = Statistic.ratio(losses, outcomes.volume).estimate().within(0)
    if (nulls := row_deviances(outcomes, _mean_prediction(outcomes))).sum() > 0:  # noqa: SIM102
        if np.ptp(outcomes.labels / outcomes.exposure) > 0:
            measures["deviance explained"] = _explained(losses, nulls)
    return measures


def concordance(outcomes: Outcomes) -> Statistic | None:
    """The AUC or, of counts and amounts, half of one more than the Gini, if either is defined."""
    areas = [Ranking(each).concordance() for each in outcomes.by_class if can_rank(each)]
    if not areas:
        return None
    influence = np.mean([area.influence for area in areas], axis=0)
    return Statistic(sum(area.value for area in areas) / len(areas), influence)


def row_deviances(outcomes: Outcomes, predicted: Floats) -> Floats:
    """What each row adds to the total deviance of these predictions per unit of exposure."""
    rates = outcomes.labels / outcomes.exposure
    return outcomes.volume * outcomes.deviance.of_rows(rates, predicted)


def _mean_prediction(outcomes: Outcomes) -> Floats:
    """The best prediction that is the same for every row."""
    means = [each.weights @ each.labels / each.volume.sum() for each in outcomes.by_class]
    return np.broadcast_to(np.squeeze(means), outcomes.predicted.shape)


def _has_enough_events(outcomes: Outcomes) -> bool:
    events = np.count_nonzero(outcomes.labels)
    others = len(outcomes.labels) - events if outcomes.deviance.power is None else events
    return bool(min(events, others) >= _FEWEST_EVENTS)


def _lift(lift: Statistic) -> Estimate:
    """The top's share of all the events has the interval of a share."""
    if not 1e-9 < lift.value * TOP < 1 - 1e-9 or not lift.error:
        return Estimate(lift.value)
    return share_estimate(lift.value * TOP, (lift.error * TOP) ** 2, math.nan).scaled(1 / TOP)


def _explained(losses: Floats, nulls: Floats) -> Estimate:
    left = Statistic.ratio(losses, nulls).estimate().within(0)
    return Estimate(1 - left.value, 1 - left.high, 1 - left.low)


def _of_values(outcomes: Outcomes) -> Measures:
    y, weights = outcomes.labels, outcomes.weights
    gaps = y - outcomes.predicted * outcomes.exposure
    squared = Statistic.mean(gaps**2, weights).estimate().within(0)
    measures = {
        "RMSE": Estimate(*np.sqrt([squared.value, squared.low, squared.high]).tolist()),
        "mean absolute error": Statistic.mean(np.abs(gaps), weights).estimate().within(0),
    }
    if y.min() < y.max():
        spreads = (y - np.average(y, weights=weights)) ** 2
        measures["R²"] = _explained(weights * gaps**2, weights * spreads)
    return measures


def _of_classes(outcomes: Outcomes) -> Measures:
    y, predicted, weights = outcomes.labels, outcomes.predicted, outcomes.weights
    chance, came = forecasts(predicted, y)
    right = Statistic.mean(came if predicted.ndim == 2 else 1.0 * ((chance > 0.5) == y), weights)
    losses = outcomes.deviance.of_rows(y, predicted) / 2
    squares = np.sum([(each.predicted - each.labels) ** 2 for each in outcomes.by_class], axis=0)
    return {
        "accuracy": share_estimate(right.value, right.error**2, effective_rows(weights)),
        "log loss": Statistic.mean(losses, weights).estimate().within(0),
        "Brier score": Statistic.mean(squares, weights).estimate().within(0),
        "calibration error": Estimate(calibration_error(chance, came, weights)),
    }
