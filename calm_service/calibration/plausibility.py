"""Refusing scores that are not logits, labels of one class, and identifiers as categories."""

import warnings

import numpy as np
import pyarrow as pa

from calm_service._kernels import calibration as kernels
from calm_service.calibration import evidence as ev
from calm_service.calibration.categories import Categories
from calm_service.calibration.events import Events
from calm_service.calibration.metrics import chance_margin, row_log_losses, sigmoid
from calm_service.definition.arrays import Floats
from calm_service.errors import InputError, InputWarning, quoted

LEAST_CATEGORY_ROWS = 5
"""A category with fewer rows than this may stand for one person."""
TELLING_ROWS = 50
"""Fewer rows than this may well lie between 0 and 1, or all differ in category, by chance."""
IMPLAUSIBLE_SAMPLE = 6.9
"""In nats: a chance of 1 in 1,000. A fit of one class changes nothing, so refusing loses none."""

# The histograms count a larger logit as this one.
_LARGEST_LOGIT = 50
# Fewer distinct values than this are markers, such as of a saturated model, and no scale.
_TELLING_VALUES = 10
_ADVICE = "give log(p / (1 - p)), which for our models is Scores.score"


def check_fit(events: Events, *, bounded: bool = True) -> None:
    """Make every check that a whole sample allows.

    A fit that is not `bounded` takes logits of any size, so long as they are of both signs.
    """
    if bounded or abs(np.sign(events.logits).sum()) > 0.9 * len(events.logits):
        check_scale(events)
    check_not_probabilities(events)
    check_not_identifiers(events, "category")


def check_both_classes(events: Events) -> None:
    """Refuse labels of one class alone, where the logits say that the other must have come up."""
    counted = events.labels[events.weights > 0]
    if not len(counted) or counted.min() != counted.max() or counted[0] not in (0, 1):
        return
    evidence = ev.evidence_of(events, events.logits)
    if ev.surprise(evidence) > IMPLAUSIBLE_SAMPLE:
        share = evidence[ev.EXPECTED] / evidence[ev.WEIGHT]
        raise InputError(
            f"all {len(counted):,} labels are {counted[0]:g}, where the logits expect "
            f"{100 * share:.3g}% positives: a calibrator needs both outcomes",
            column="label",
        )


def check_scale(events: Events) -> None:
    """Refuse scores in points or percent.

    A logit past 50 claims certainty. A few such rows are outliers, and any number of them do no
    harm if they are right. Many of them, with labels that often disagree, are on another scale.
    """
    is_large = np.abs(events.logits) > _LARGEST_LOGIT
    if np.count_nonzero(is_large) <= len(is_large) / 10:
        return
    logits, labels = events.logits[is_large], events.labels[is_large]
    if np.abs(labels - (logits > 0)).sum() >= 3 and len(np.unique(logits)) >= _TELLING_VALUES:
        raise InputError(
            f"scores from {events.logits.min():.6g} to {events.logits.max():.6g} are not logits, "
            "which are log-odds and seldom pass ±20: subtract their mean, divide by their "
            "standard deviation, and do the same when scoring",
            column="logit",
        )


def check_not_probabilities(events: Events) -> None:
    """Refuse scores from 0 to 1 whose log-odds explain the labels clearly better than they do.

    Where the labels cannot tell, a line in the scores is as good, and there is only a warning.
    """
    if not _may_be_probabilities(events.logits):
        return
    chances = np.clip(events.logits, 1e-9, 1 - 1e-9)
    gains = _losses(events, events.logits) - _losses(events, np.log(chances / (1 - chances)))
    _refuse_if_clear(gains)
    warn_of_probabilities(events.logits, stacklevel=5)


def check_feedback(events: Events, served: Floats) -> None:
    """Refuse a batch whose scores are not on the scale of those that a model is serving.

    `served` are the probabilities that its calibrator gives to the batch. Scores that predict
    the labels clearly better as they stand are probabilities themselves.
    """
    check_scale(events)
    if _may_be_probabilities(events.logits):
        gains = row_log_losses(served, events.labels) - row_log_losses(events.logits, events.labels)
        _refuse_if_clear(gains * events.weights / (events.weights.mean() or 1))


def warn_of_probabilities(logits: Floats, stacklevel: int) -> None:
    """Warn of many logits that all lie from 0 to 1."""
    if _may_be_probabilities(logits):
        message = f"every logit is from 0 to 1: if they are probabilities, {_ADVICE}"
        warnings.warn(message, InputWarning, stacklevel=stacklevel)


def _may_be_probabilities(logits: Floats) -> bool:
    return bool(len(logits) >= TELLING_ROWS and 0 <= logits.min() < logits.max() <= 1)


def check_not_identifiers(events: Events, column: str) -> None:
    """Refuse a column in which most rows share their category with hardly any other."""
    counts = np.bincount(events.codes)[1:]
    rare = counts[(counts > 0) & (counts < LEAST_CATEGORY_ROWS)]
    if len(rare) >= TELLING_ROWS and rare.sum() > counts.sum() / 2:
        raise InputError(
            f"{quoted(column)} looks like a column of identifiers, which the calibrator would "
            f"store: {len(rare):,} of its values have fewer than {LEAST_CATEGORY_ROWS} rows each. "
            "Calibrate by a coarser column",
            column=column,
        )


def without_rare(
    events: Events, categories: Categories, least: int = LEAST_CATEGORY_ROWS
) -> pa.Array:
    """Each row's category, or none where so few rows have it that it could name a person."""
    is_rare = (np.bincount(events.codes) < least)[events.codes]
    levels = pa.array([None, *categories.levels], None if categories.levels else pa.string())
    return levels.take(np.where(is_rare, 0, events.codes))


def _refuse_if_clear(gains: Floats) -> None:
    """`gains` are each row's fall in log loss when its score is read as a probability."""
    # The second bound leaves alone a gain that is certain but too small to matter.
    if gains.mean() > max(chance_margin(gains), 1e-3):
        raise InputError(f"these are probabilities, not logits: {_ADVICE}", column="logit")


def _losses(events: Events, scores: Floats) -> Floats:
    """Each row's weighted log loss under the one line in `scores` that fits best."""
    pooled = Events(np.zeros_like(events.codes), scores, events.labels, events.weights)
    slope, bias = kernels.fit_events(pooled, 1)[-1]
    losses = row_log_losses(sigmoid(slope * scores + bias), events.labels)
    return losses * events.weights / (events.weights.mean() or 1)
