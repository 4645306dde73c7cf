"""What can be told of an EBM's training, of which it keeps only traces."""

import math
import re
from typing import Any

import numpy as np


def row_count(ebm: Any) -> int:
    """How many rows it was fitted on, or 0 where that is not known.

    An EBM keeps sums of sample weights and no count. They are counts if they are whole numbers
    with no common factor, and every bag holds exactly its share of them.
    """
    share = getattr(ebm, "validation_size", None)
    if not ebm.bin_weights_ or share is None:
        return 0
    weights = np.concatenate([np.ravel(term) for term in ebm.bin_weights_])
    if (weights % 1).any() or np.gcd.reduce(weights.astype(np.int64)) != 1:
        return 0
    rows = int(ebm.bin_weights_[0].sum())
    held_out = share if share >= 1 else rows * share
    bags = np.unique(ebm.bag_weights_)
    return rows if len(bags) == 1 and abs(rows - held_out - bags[0]) < 1 else 0


def fit_settings(ebm: Any) -> dict[str, str]:
    """What it is, and its loss under our names, by which a report judges it."""
    objective = str(getattr(ebm, "objective", "")).lower()
    settings = {"imported from": type(ebm).__name__}
    if loss := re.match(r"\s*(poisson|gamma|tweedie|rmse)", objective):
        settings["loss"] = "squared_error" if loss[1] == "rmse" else loss[1]
    if power := re.search(r"variance_power\s*=\s*([\d.]+)", objective):
        settings["power"] = power[1]
    return settings


def shows_init_score(ebm: Any) -> bool:
    """Whether a regressor must have been fitted on top of an `init_score`.

    Its terms are centred, so without one its intercept is a typical target. With one, the
    intercept may still be within the targets' range, so a `False` proves nothing.
    """
    if not hasattr(ebm, "min_target_") or not hasattr(ebm, "histogram_weights_"):
        return False
    typical = float(np.ravel(ebm.intercept_)[0])
    if ebm.link_ == "log":
        typical = math.exp(min(typical, 700))
    margin = 0.01 * max(abs(ebm.min_target_), abs(ebm.max_target_))
    return not ebm.min_target_ - margin <= typical <= ebm.max_target_ + margin
