"""The calibration kernels. A fit has a row for each category, then one for all of them pooled."""

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration.events import Events
from calm_service.definition.arrays import Floats

CELLS: int
"""The size of one category's histogram."""

def fit_anchor(
    events: Events,
    categories: int,
    gate: str,
    blending: tuple[float, float, float],
    t_bounds: tuple[float, float],
) -> Floats:
    """Temperatures and biases. `blending` is `lam_T_max`, `kappa` and `lam_bias`."""

def fit_events(events: Events, groups: int) -> Floats:
    """Slopes and biases, for codes below `groups`."""

def fit_histograms(cells: Floats) -> Floats:
    """Slopes and biases, from a histogram a row."""

def next_ticks(clocks: NDArray[np.uint64], codes: NDArray[np.uint32]) -> NDArray[np.uint64]:
    """Each event's place in its category's count, were they learned next."""

def learn(
    cells: Floats,
    clocks: NDArray[np.uint64],
    events: Events,
    ticks: NDArray[np.uint64],
    half_life: float,
) -> None:
    """Add events in place. One with a negative weight and its old tick is taken back."""
