"""A category's levels in the order of their effects, so that it can be split like a number.

There are too many ways to part many levels freely, and the best of them mostly fits noise. In
order, there are only as many ways as levels.
"""

from dataclasses import dataclass

import numpy as np

from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.rules import LevelSet
from calm_service.engine.boosting.bins import Codes, Indexes, LevelBins

MANY_LEVELS = 8
"""A category with more levels than this is also split in order."""
MOST_DOUBT = 0.5
"""An order is used only if at most this share of it is noise."""
# The best of all partings of levels gains about this much on noise, for each level.
_NATS_PER_LEVEL = 0.45


@dataclass(frozen=True)
class OrderedLevels:
    """The category `feature`, and for each of its levels' bins, the place of its effect."""

    feature: int
    bins: LevelBins
    ranks: Indexes
    # The share of the order that is noise. A split in that order fits this noise a second time.
    doubt: float

    @classmethod
    def of(
        cls, feature: int, bins: LevelBins, counts: Indexes, effects: Floats, variances: Floats
    ) -> "OrderedLevels":
        """From each bin's rows, effect and its variance. The last bin is for missing values."""
        shares, effects = counts[:-1] / counts[:-1].sum(), effects[:-1]
        signal, noise = shares @ np.square(effects - shares @ effects), shares @ variances[:-1]
        ranks = np.argsort(np.argsort(effects, kind="stable"))
        return cls(feature, bins, ranks, float(noise / (signal + noise)) if signal else 1.0)

    @property
    def choices(self) -> float:
        """What the order adds to the log of a split's number of candidates."""
        return _NATS_PER_LEVEL * len(self.ranks) * self.doubt

    def column(self, codes: Codes) -> Floats:
        """The rank of each row's level, or NaN where it is missing."""
        return np.asarray(np.r_[self.ranks, np.nan][codes])

    def below(self, threshold: float, missing: bool, codes: Codes) -> LevelSet:
        """The levels of lower rank. An unseen level goes with most of the rows in `codes`."""
        is_low: Booleans = self.ranks < threshold
        has_unseen = bool(np.r_[is_low, missing][codes].mean() > 0.5)
        listed = self.bins.levels[is_low[self.bins.bin_of_level] != has_unseen]
        return LevelSet(listed, missing, negated=has_unseen)
