"""How far neighbouring labels agree, beyond what their probabilities explain."""

from dataclasses import dataclass

import numpy as np

from calm_service.calibration.metrics import sigmoid
from calm_service.definition.arrays import Floats

_HALF_LIFE = 5000
_LARGE_BATCH = 500
# As if this much variance had been seen in independent labels, so that a few prove nothing.
_PRIOR_VARIANCE = 25
# Below the first, labels count as independent. Above the second, they were sorted by their sender.
_LEAST_CORRELATION, _MOST_CORRELATION = 0.25, 0.8


@dataclass
class Dependence:
    """The autocorrelation of the residuals of recently learned labels, at a lag of one.

    Labels that are sent one class after the other agree with their neighbours too, but that says
    nothing of their order in time, and must earn no allowance.
    """

    products: float = 0.0
    squares: float = 0.0
    last_residual: float = 0.0
    changes_inside: float = 0.0
    changes_between: float = 0.0
    """How often the label has changed inside a batch, and from one batch to the next."""

    @property
    def inflation(self) -> float:
        """How many events carry the evidence of one independent event.

        This is the variance inflation of a first-order autoregression, squared, because real
        series remember for longer than their first lag shows.
        """
        correlation = self.products / (self.squares + _PRIOR_VARIANCE)
        is_sorted = (
            self.products > _MOST_CORRELATION * self.squares
            or self.changes_between > 2 * self.changes_inside
        )
        if is_sorted or correlation < _LEAST_CORRELATION:
            return 1.0
        return ((1 + correlation) / (1 - correlation)) ** 2

    def observe(self, labels: Floats, served: Floats) -> None:
        """Take in the next batch of labels, with their served log-odds."""
        labels, served = labels[-_HALF_LIFE:], served[-_HALF_LIFE:]
        residuals, kept = labels - sigmoid(served), 0.5 ** (len(labels) / _HALF_LIFE)
        inside = int(np.count_nonzero(labels[1:] != labels[:-1]))
        between = int(self.last_residual * residuals[0] < 0)
        # Single events have no inside, and are taken for one stream.
        is_single = len(labels) == 1
        self.changes_inside = kept * self.changes_inside + (between if is_single else inside)
        self.changes_between = kept * self.changes_between + (0 if is_single else between)
        earlier, self.last_residual = self.last_residual, float(residuals[-1])
        if inside == 1:
            # It may have been sorted by its label.
            return
        if len(labels) > _LARGE_BATCH:
            # A shift that lasts through a large batch is no dependence.
            residuals -= residuals.mean()
        products = earlier * residuals[0] + residuals[1:] @ residuals[:-1]
        self.products = kept * self.products + float(products)
        self.squares = kept * self.squares + float(residuals @ residuals)
