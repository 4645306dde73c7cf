"""How well predictions put rows in order: AUC, Gini, KS and lift. Equal predictions are ties."""

import numpy as np

from calm_service.analysis.intervals import Estimate, Statistic, Z
from calm_service.analysis.outcomes import Outcomes
from calm_service.definition.arrays import Floats

TOP = 0.1
"""Lift is that of this share of the rows, with the highest predictions."""

# The largest of many noisy gaps errs upward, so KS's interval reaches further down than up.
_KS_ERRORS_DOWN = 3.0


class Ranking:
    """Rows in the order of their predictions, each with an amount of events and of the rest.

    Of two classes, the rest are the negative rows. Of counts and amounts it is the exposure, which
    makes `concordance` the area under the Lorenz curve from the highest prediction down.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        _, self._ranks = np.unique(outcomes.predicted, return_inverse=True)
        self._volume, self._events = outcomes.volume, outcomes.weights * outcomes.labels
        rest = self._volume - self._events * (outcomes.deviance.power is None)
        self._events, self._rest = self._events / self._events.sum(), rest / rest.sum()
        self._tied_events, self._tied_rest = map(self._by_rank, (self._events, self._rest))

    def concordance(self) -> Statistic:
        """The chance that an event is ranked above one of the rest, with DeLong's influences."""
        rest_below = self._tied_rest.cumsum() - self._tied_rest / 2
        events_above = 1 - self._tied_events.cumsum() + self._tied_events / 2
        value = min(float(self._tied_events @ rest_below), 1.0)
        influence = self._events * (rest_below - value)[self._ranks]
        return Statistic(value, influence + self._rest * (events_above - value)[self._ranks])

    def ks(self) -> Estimate:
        """The largest gap between the two classes' distributions of the prediction."""
        events, rest = self._tied_events.cumsum(), self._tied_rest.cumsum()
        at = int(np.abs(rest - events).argmax())
        below, value = self._ranks <= at, min(abs(float(rest[at] - events[at])), 1.0)
        influence = self._rest * (below - rest[at]) - self._events * (below - events[at])
        if (error := Statistic(value, influence).error) < 1e-12:
            return Estimate(value)
        return Estimate(value, value - _KS_ERRORS_DOWN * error, value + Z * error).within(0, 1)

    def lift(self) -> Statistic:
        """The mean label of the `TOP` rows, over that of all. Ties at the edge count in part."""
        volume = self._volume / self._volume.sum()
        tied = self._by_rank(volume)
        above = 1 - tied.cumsum()

        def inside(share: float) -> Floats:
            return np.asarray(np.clip((share - above) / tied, 0, 1))

        top = inside(TOP)
        caught = float(top @ self._tied_events)
        # The edge moves from sample to sample, and takes in rows with the events that are near it.
        at_edge = float((inside(1.5 * TOP) - inside(0.5 * TOP)) @ self._tied_events) / TOP
        top = top[self._ranks]
        influence = self._events * (top - caught) - at_edge * volume * (top - TOP)
        return Statistic(caught / TOP, influence / TOP)

    def _by_rank(self, amounts: Floats) -> Floats:
        return np.asarray(np.bincount(self._ranks, amounts), dtype=np.float64)


def can_rank(outcomes: Outcomes) -> bool:
    """Whether the labels are of both classes, or are amounts that add up to something."""
    least, most = outcomes.labels.min(), outcomes.labels.max()
    return bool(least < most if outcomes.deviance.power is None else least >= 0 < most)
