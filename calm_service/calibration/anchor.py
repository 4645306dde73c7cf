"""The anchor calibrator, a method from the AIMS Foundations' `torch_measure`."""

import math
from copy import copy
from typing import Any, Self

import numpy as np

from calm_service._kernels import calibration as kernels
from calm_service.calibration.base import BaseCalibrator
from calm_service.calibration.categories import Categories
from calm_service.calibration.events import Events, read_events
from calm_service.calibration.plausibility import check_fit
from calm_service.calibration.table import CalibrationTable
from calm_service.definition.schema import Level
from calm_service.errors import ModelError

GATES = ("global", "label_var", "fisher")


class AnchorCalibrator(BaseCalibrator):
    """A temperature and a bias for each category, each blended with a global one.

    It was made for a handful of anchors with balanced labels, and overstates rare outcomes.

    Parameters
    ----------
    gate : {"global", "label_var", "fisher"}, default "global"
        What weighs a category's own temperature. With "global" it has no weight. Otherwise the
        weight grows with the category's information: its labels' variance, or Fisher's.
    lam_T_max : float, default 0.7
        The most weight that a category's own temperature gets.
    kappa : float, default 0.1
        The information at which it gets half of that. At 0 or below, it always gets all.
    lam_bias : float, default 0.7
        The weight of a category's own bias.
    bias_alpha : float, default 0.5
        The share of the bias that is applied.
    clip_range : (float, float), default (0.02, 0.98)
        Bounds on the probability.
    T_bounds : (float, float), default (0.1, 10.0)
        Bounds on the search for a temperature.

    Attributes
    ----------
    T_global, bias_global : float
        The fit of all anchors together.
    T_by_cat, bias_by_cat : dict
        Each category's blend.
    """

    T_global: float
    bias_global: float
    T_by_cat: dict[Level, float]
    bias_by_cat: dict[Level, float]

    def __init__(
        self,
        gate: str = "global",
        lam_T_max: float = 0.7,
        kappa: float = 0.1,
        lam_bias: float = 0.7,
        bias_alpha: float = 0.5,
        clip_range: tuple[float, float] = (0.02, 0.98),
        T_bounds: tuple[float, float] = (0.1, 10.0),
    ) -> None:
        if gate not in GATES:
            raise ModelError(f"gate must be one of {', '.join(GATES)}, but is {gate!r}")
        for name, pair in (("clip_range", clip_range), ("T_bounds", T_bounds)):
            if np.shape(pair) != (2,):
                raise ModelError(f"{name} must be a lower and an upper bound, but is {pair!r}")
        if not 0 <= clip_range[0] <= clip_range[1] <= 1:
            raise ModelError(f"clip_range must ascend within [0, 1], but is {clip_range}")
        if not 0 < T_bounds[0] <= T_bounds[1] < math.inf:
            raise ModelError(f"T_bounds must be positive and ascend, but is {T_bounds}")
        if not all(map(math.isfinite, (lam_T_max, kappa, lam_bias, bias_alpha))):
            raise ModelError("lam_T_max, kappa, lam_bias and bias_alpha must be finite")
        self.gate = gate
        self.lam_T_max = lam_T_max
        self.kappa = kappa
        self.lam_bias = lam_bias
        self.bias_alpha = bias_alpha
        self.clip_range = clip_range
        self.T_bounds = T_bounds
        self._forget()

    def fit(self, logits: Any, labels: Any, category: Any = None) -> Self:
        """Fit on anchors. No anchors at all undo the fit.

        Parameters
        ----------
        logits, labels, category
            As for `CategoryCalibrator.fit`.

        Returns
        -------
        self
        """
        events, categories = read_events(Categories(), logits, labels, category, None)
        check_fit(events, bounded=False)
        return self.fit_events(events, categories)

    def fit_events(self, events: Events, categories: Categories) -> Self:
        """Fit on `events` that are already read and checked, of those `categories`."""
        self._forget()
        if len(events.logits):
            levels, blending = categories.levels, (self.lam_T_max, self.kappa, self.lam_bias)
            low, high = self.T_bounds
            fit = kernels.fit_anchor(events, len(levels), self.gate, blending, (low, high))
            self.T_global, self.bias_global = fit[-1].tolist()
            self.T_by_cat = dict(zip(levels, fit[:-1, 0].tolist(), strict=True))
            self.bias_by_cat = dict(zip(levels, fit[:-1, 1].tolist(), strict=True))
        return self

    def _forget(self) -> None:
        self.T_global = 1.0
        self.bias_global = 0.0
        self.T_by_cat = {}
        self.bias_by_cat = {}
        self._cached: tuple[list[object], CalibrationTable] | None = None

    def table(self) -> CalibrationTable:
        """The fit, in the form that scoring takes."""
        # As in the original, these attributes may be set after the fit.
        inputs = [self.T_by_cat, self.bias_by_cat, self.T_global, self.bias_alpha, self.clip_range]
        if self._cached is None or self._cached[0] != inputs:
            temperatures = np.array([*self.T_by_cat.values(), self.T_global])
            biases = np.array([*(self.bias_by_cat.get(c, 0.0) for c in self.T_by_cat), 0.0])
            low, high = self.clip_range
            table = CalibrationTable(
                tuple(self.T_by_cat), 1 / temperatures, self.bias_alpha * biases, (low, high)
            )
            self._cached = [copy(value) for value in inputs], table
        return self._cached[1]
