"""How well each of a few explanations accounts for some labels.

An explanation is a line through the served log-odds. The honest ones are the served probabilities
and the real shifts away from them. The suspect ones are flipped labels, and shifts so large that
one class must be missing. Evidence is a vector of sums, so that of two batches can be added, and
that of an event taken out again. Every measure is in nats.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration.events import Events
from calm_service.calibration.metrics import sigmoid
from calm_service.definition.arrays import Floats

Evidence: TypeAlias = Floats
"""The five sums below, then each explanation's log-likelihood. Many are a row each."""
EVENTS, WEIGHT, SQUARED_WEIGHT, POSITIVES, EXPECTED = range(5)

IMPLAUSIBLE = 11.5
"""Chance gives this much about once in 100,000 tries."""

# A slope, a bias, and the evidence that it takes to prefer that line. The first is what is served.
# The order of the lines is part of the feedback store's format.
_HONEST = np.array(
    [(1, bias, 3 * abs(bias)) for bias in (0, -0.4, 0.4, -1, 1, -1.7, 1.7, -2.4, 2.4, -3.1, 3.1)]
    + [(0.5, bias, 4 + abs(bias)) for bias in (-3, -2, -1, 0, 1)]
    + [(0, bias, 20) for bias in (-2, -1, 0, 1, 2)]
)
_SUSPECT = np.array([(-1, 0), (1, -4.2), (1, 4.2), (1, -6), (1, 6), (0, -30), (0, 30)])
_SERVED = 5
_FLIPPED = _SERVED + len(_HONEST)
SIZE = _FLIPPED + len(_SUSPECT)

# Log-odds are rounded to a grid, so that events are counted and the likelihoods are looked up.
_STEP, _REACH = 1 / 8, 12
_GRID = np.arange(-_REACH, _REACH + _STEP, _STEP)
# No single label is enough for a hold, however sure the model was.
_MOST_SURPRISE = 8
# A real shift may fall between the honest lines, which costs up to this much for each event.
# Flipped labels must do better than that, or a weak model's shift past 50% would look like them.
_BETWEEN_LINES = 0.02
# Chance explains a better fit than the served one by up to this much.
_NOISE = 3


def _log_likelihoods(sign: int) -> Floats:
    slopes, biases = np.concatenate([_HONEST[:, :2], _SUSPECT]).T
    losses: Floats = np.logaddexp(0, -sign * (np.outer(_GRID, slopes) + biases))
    losses = np.minimum(losses, _MOST_SURPRISE)
    losses[:, len(_HONEST)] += _BETWEEN_LINES
    return -losses


_OF_NEGATIVE, _OF_POSITIVE = _log_likelihoods(-1), _log_likelihoods(1)
# By grid point: what a unit of weight adds from `POSITIVES` on, and what a label of 1 adds to that.
_BY_WEIGHT = np.column_stack([np.zeros(len(_GRID)), sigmoid(_GRID), _OF_NEGATIVE])
_BY_LABEL = np.column_stack([np.tile([1, 0], (len(_GRID), 1)), _OF_POSITIVE - _OF_NEGATIVE])
_CHUNK = 4096


def no_evidence() -> Evidence:
    """That of no events."""
    return np.zeros(SIZE)


def evidence_by_group(groups: NDArray[np.intp], events: Events, served: Floats) -> Evidence:
    """A row for each group from 0 to the last. `served` are the events' served log-odds."""
    points = np.rint((served.clip(-_REACH, _REACH) + _REACH) / _STEP).astype(np.intp)
    weights, count = events.weights, int(groups.max()) + 1
    rows = np.empty((count, SIZE))
    rows[:, EVENTS] = np.bincount(groups)
    rows[:, WEIGHT] = np.bincount(groups, weights)
    rows[:, SQUARED_WEIGHT] = np.bincount(groups, weights * weights)
    for first in range(0, count, _CHUNK):
        size = min(_CHUNK, count - first)
        inside = slice(None) if size == count else groups // _CHUNK == first // _CHUNK
        cells = (groups[inside] - first) * len(_GRID) + points[inside]
        weight, positive = (
            np.bincount(cells, amounts[inside], size * len(_GRID)).reshape(size, 1, -1)
            for amounts in (weights, weights * events.labels)
        )
        # A product for each group, since BLAS would wake its threads for a single large one.
        rows[first : first + size, POSITIVES:] = (weight @ _BY_WEIGHT + positive @ _BY_LABEL)[:, 0]
    return rows


def evidence_of(events: Events, served: Floats) -> Evidence:
    """That of one or more events together."""
    total: Evidence = evidence_by_group(np.zeros(len(served), np.intp), events, served)[0]
    return total


def only_label(evidence: Evidence) -> int | None:
    """The label that all the events have, if it is 0 or 1."""
    rounding = 1e-12 * evidence[WEIGHT]
    if evidence[POSITIVES] <= rounding:
        return 0
    return 1 if evidence[WEIGHT] - evidence[POSITIVES] <= rounding else None


def suspicion(evidence: Evidence) -> Floats:
    """How much likelier the best suspect explanation is than the best honest one."""
    likelihoods = _likelihoods(evidence)
    honest = likelihoods[..., _SERVED:_FLIPPED] - _HONEST[:, 2]
    lead: Floats = likelihoods[..., _FLIPPED:].max(axis=-1) - honest.max(axis=-1)
    return lead


def surprise(evidence: Evidence, context: Evidence | None = None) -> float:
    """How much likelier the best suspect explanation is than the served probabilities.

    With a `context`, the honest explanation that fits those other events best takes their place.
    """
    line = 0
    if context is not None:
        line = int((_likelihoods(context)[_SERVED:_FLIPPED] - _HONEST[:, 2]).argmax())
    likelihoods = _likelihoods(evidence)
    return float(likelihoods[_FLIPPED:].max() - likelihoods[_SERVED + line])


def is_as_served(evidence: Evidence) -> bool:
    """Whether both classes are there, in about the proportion and order that was served."""
    likelihoods = _likelihoods(evidence)
    gain = likelihoods[_SERVED:].max() - likelihoods[_SERVED]
    return only_label(evidence) is None and bool(gain < _NOISE)


def looks_flipped(evidence: Evidence) -> bool:
    """Whether flipped labels are the best of the suspect explanations."""
    return bool(evidence[_FLIPPED:].argmax() == 0)


def _likelihoods(evidence: Evidence) -> Floats:
    """A label that was sampled at 1 in n has the weight n, but is the evidence of one."""
    squares = np.maximum(evidence[..., SQUARED_WEIGHT, None], 1e-300)
    scaled: Floats = evidence * (evidence[..., WEIGHT, None] / squares)
    return scaled
