"""The loss that a model is judged by, which is the one that it was fitted with."""

from dataclasses import dataclass

import numpy as np

from calm_service.calibration.metrics import row_log_losses
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.definition import Definition

_NAMES = {0.0: "squared error", 1.0: "Poisson", 2.0: "Gamma"}
_POWERS = {"squared_error": 0.0, "poisson": 1.0, "gamma": 2.0}
_DEFAULT_POWER = 1.5
# A prediction that has underflowed to zero is taken as this, so that it has a logarithm.
_LEAST_PREDICTION = 1e-150


@dataclass(frozen=True)
class Deviance:
    """Twice the log loss where `power` is `None`, and else the Tweedie deviance of that power."""

    power: float | None

    @classmethod
    def of(cls, definition: Definition) -> "Deviance":
        """A log link whose provenance names no loss gets Poisson's, which takes any amount."""
        if definition.classes is not None:
            return cls(None)
        if definition.link != "log":
            return cls(0.0)
        settings = definition.provenance.settings if definition.provenance else {}
        if settings.get("loss") != "tweedie":
            return cls(_POWERS.get(settings.get("loss", ""), 1.0))
        try:
            power = float(settings.get("power", ""))
        except ValueError:
            power = _DEFAULT_POWER
        return cls(power if 1 <= power <= 2 else _DEFAULT_POWER)

    @property
    def name(self) -> str:
        if self.power is None:
            return "twice the log loss"
        return _NAMES.get(self.power, f"Tweedie, with the power {self.power:g}")

    def refused(self, labels: Floats) -> tuple[Booleans, str]:
        """Which labels it is not defined for, and what a label must be."""
        if self.power == 2:
            return labels <= 0, "above 0"
        return (labels < 0) & bool(self.power), "0 or more"

    def of_rows(self, actual: Floats, predicted: Floats) -> Floats:
        """Each row's deviance. Of many classes, `actual` indexes a row of `predicted`."""
        if (power := self.power) is None:
            if predicted.ndim == 2:
                chances = predicted[np.arange(len(actual)), actual.astype(np.intp)]
                return 2 * row_log_losses(chances, np.ones(len(actual)))
            return 2 * row_log_losses(predicted, actual)
        if power == 0:
            return (actual - predicted) ** 2
        predicted = np.maximum(predicted, _LEAST_PREDICTION)
        ratio = actual / predicted
        if power == 1:
            half = actual * np.log(np.where(actual > 0, ratio, 1)) - actual + predicted
        elif power == 2:
            half = ratio - np.log(ratio) - 1
        else:
            first, second = 1 - power, 2 - power
            half = actual**second / (first * second) - predicted**second * (
                ratio / first - 1 / second
            )
        return np.asarray(2 * half)
