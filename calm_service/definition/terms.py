"""A model as functions: `score = intercept + Σ_j curve[j][region_j(x)](x_j) + Σ pair tables`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats, frozen_floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Leaf, Partition, conditioning_features
from calm_service.errors import ModelError

Link: TypeAlias = Literal["identity", "log", "logit", "softmax"]


@dataclass(frozen=True)
class FeatureTerms:
    """One feature's curves, each with its region.

    Parameters
    ----------
    feature : int
        The feature's index.
    curves : sequence of Curve
        One for each leaf. An unsplit feature has one, which is its fallback too.
    leaves : sequence of Leaf or Rule
        The regions, which may not overlap. An unsplit feature has none.
    fallback : Curve
        The curve for rows that no leaf claims.
    average : float, default=0.0
        What a missing value takes where a curve has learned none.
    monotone : {0, 1, -1}, default=0
        1 if the score may only rise with this feature, and -1 if it may only fall. It changes no
        score, but simplifying and editing keep to it.
    """

    feature: int
    curves: Sequence[Curve]
    leaves: Sequence[Leaf]
    fallback: Curve
    average: float = 0.0
    monotone: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        try:
            leaves = Partition(self.leaves).leaves
        except ModelError as error:
            raise ModelError(f"feature {self.feature}: {error}") from None
        if len(self.curves) != max(len(leaves), 1):
            raise ModelError(
                f"feature {self.feature} has {len(self.curves)} curves for {len(leaves)} leaves"
            )
        if not leaves and self.curves[0] != self.fallback:
            raise ModelError(f"feature {self.feature} is unsplit, so its curve is its fallback")
        if not math.isfinite(self.average):
            raise ModelError(f"feature {self.feature} has the average {self.average}")
        if self.monotone not in (-1, 0, 1):
            raise ModelError(f"feature {self.feature}: monotone is 1, -1 or 0, not {self.monotone}")
        vars(self).update(curves=tuple(self.curves), leaves=leaves, average=float(self.average))

    @classmethod
    def unsplit(cls, feature: int, curve: Curve, average: float = 0.0) -> "FeatureTerms":
        """The terms of the `feature` with one `curve` everywhere, and that `average`."""
        return cls(feature, [curve], [], curve, average)

    def shifted(self, c: float) -> "FeatureTerms":
        """Every curve, and the average, moved up by `c`."""
        curves = [curve.shifted(c) for curve in self.curves]
        fallback = self.fallback.shifted(c) if self.leaves else curves[0]
        return replace(self, curves=curves, fallback=fallback, average=self.average + c)

    def regions(self, X: Floats) -> NDArray[np.intp]:
        """For each row of the coded matrix `X`, its index in `curves`, or −1 for the fallback."""
        regions = np.full(len(X), -1 if self.leaves else 0, dtype=np.intp)
        for index, leaf in enumerate(self.leaves):
            regions[leaf.rule.contains(X)] = index
        return regions

    def heights(self, curve: Curve, values: Floats) -> Floats:
        """What the coded `values` read on one `curve` of this feature, missing ones included."""
        if curve.missing is not None or not (is_missing := np.isnan(values)).any():
            return curve(values)
        heights = np.full(len(values), self.average)
        if not is_missing.all():
            heights[~is_missing] = curve(values[~is_missing])
        return heights

    def value(self, X: Floats) -> Floats:
        """The term for each row of the coded matrix `X`. Unlike `Model`, it runs a curve's `fn`."""
        values, regions = X[:, self.feature], self.regions(X)
        amounts = np.empty(len(X))
        for index, curve in [*enumerate(self.curves), (-1, self.fallback)]:
            if (rows := regions == index).any():
                amounts[rows] = self.heights(curve, values[rows])
        return amounts


@dataclass(frozen=True, eq=False)
class PairTerm:
    """A table over two features.

    Parameters
    ----------
    features : pair of int
        The two features' indexes.
    axes : pair of Curve
        For each feature, a step or levels curve whose `y`, `other` and `missing` are indexes into
        its side of the table.
    values : 2-D array
        What each cell adds to the score.
    """

    features: tuple[int, int]
    axes: tuple[Curve, Curve]
    values: Floats

    def __post_init__(self) -> None:
        shape = np.shape(self.values)
        if not len(shape) == len(self.axes) == len(set(self.features)) == len(self.features) == 2:
            raise ModelError("a pair needs two different features, two axes and a 2-D table")
        for axis, length in zip(self.axes, shape, strict=True):
            if axis.kind == "linear" or axis.fn is not None or axis.missing is None:
                raise ModelError("a pair's axis is a step or levels curve, with a `missing`")
            if not np.isin([*axis.y, axis.other, axis.missing], np.arange(length)).all():
                raise ModelError(f"a pair's axis must hold indexes from 0 to {length - 1}")
        values = frozen_floats(np.ravel(self.values), "a pair's values").reshape(shape)
        vars(self).update(
            features=tuple(map(int, self.features)), axes=tuple(self.axes), values=values
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, PairTerm)
            and (self.features, self.axes) == (other.features, other.axes)
            and np.array_equal(self.values, other.values)
        )

    def __hash__(self) -> int:
        return hash((self.features, self.axes))

    def cells(self, X: Floats) -> tuple[NDArray[np.intp], ...]:
        """For each row of the coded matrix `X`, its index along each side of the table."""
        sides = zip(self.features, self.axes, strict=True)
        return tuple(axis(X[:, j]).astype(np.intp) for j, axis in sides)

    def value(self, X: Floats) -> Floats:
        """The term for each row of the coded matrix `X`."""
        return np.asarray(self.values[self.cells(X)])


@dataclass(frozen=True)
class ModelTerms:
    """All that is added up for one output.

    Parameters
    ----------
    intercept : float
        What every score starts from.
    link : {"identity", "log", "logit", "softmax"}
        Whether the score is the prediction, its logarithm, the log-odds of two classes, or the
        logit of one of many.
    features : sequence of FeatureTerms
        Each feature's terms, in order.
    pairs : sequence of PairTerm, default=()
        Tables over two features.
    """

    intercept: float
    link: Link
    features: Sequence[FeatureTerms]
    pairs: Sequence[PairTerm] = ()

    def __post_init__(self) -> None:
        if self.link not in get_args(Link):
            links = '"identity", "log", "logit" or "softmax"'
            raise ModelError(f"the link is {links}, not {self.link!r}")
        if not math.isfinite(self.intercept):
            raise ModelError(f"the intercept must be finite, but is {self.intercept}")
        count = len(self.features)
        for index, terms in enumerate(self.features):
            if terms.feature != index:
                raise ModelError(f"the terms at position {index} are for feature {terms.feature}")
            if (last := max(conditioning_features(terms.leaves), default=0)) >= count:
                raise ModelError(
                    f"feature {index} has a rule on feature {last}, but there are only {count}"
                )
        for pair in self.pairs:
            if not all(0 <= j < count for j in pair.features):
                raise ModelError(f"a pair is of features {pair.features}, but there are {count}")
        vars(self).update(
            intercept=float(self.intercept), features=tuple(self.features), pairs=tuple(self.pairs)
        )

    @property
    def n_conditional_interactions(self) -> int:
        """K: the number of (feature, conditioning feature) pairs, and of pair tables."""
        return len(self.pairs) + sum(len(conditioning_features(f.leaves)) for f in self.features)

    @property
    def interacting_features(self) -> frozenset[int]:
        """The indexes of the features that have regions, choose another's, or are in a pair."""
        found = {j for pair in self.pairs for j in pair.features}
        for terms in self.features:
            found.update(
                [terms.feature] if terms.leaves else [], conditioning_features(terms.leaves)
            )
        return frozenset(found)

    def constrained(self, directions: Sequence[int]) -> "ModelTerms":
        """The same terms, with each feature's `monotone` taken from `directions`."""
        pairs = zip(self.features, directions, strict=True)
        features = [f if f.monotone == way else replace(f, monotone=way) for f, way in pairs]
        return replace(self, features=features)

    def centred(self, X: Floats, weights: Floats | None = None) -> "ModelTerms":
        """The same scores, with each term averaging zero over the coded rows `X` and `weights`."""
        means, features, pairs = [], [], []
        for terms in self.features:
            means.append(float(np.average(terms.value(X), weights=weights)))
            features.append(replace(terms.shifted(-means[-1]), average=0.0))
        for pair in self.pairs:
            means.append(float(np.average(pair.value(X), weights=weights)))
            pairs.append(replace(pair, values=pair.values - means[-1]))
        return ModelTerms(self.intercept + math.fsum(means), self.link, features, pairs)
