"""A model as functions: `score = intercept + Σ_j curve[j][region_j(x)](x_j)`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from calm_service.errors import ModelError
from calm_service.model.arrays import Floats
from calm_service.model.curve import Curve
from calm_service.model.rules import Leaf, Partition, conditioning_features


@dataclass(frozen=True)
class FeatureTerms:
    """One feature's curves: `curves[i]` inside `leaves[i]`, and `fallback` elsewhere.

    An unsplit feature has no leaves, and its one curve is its fallback too. `average` is the
    feature's mean contribution, which a missing value takes where a curve has learned none.
    """

    feature: int
    curves: Sequence[Curve]
    leaves: Sequence[Leaf]
    fallback: Curve
    average: float = 0.0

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
        vars(self).update(curves=tuple(self.curves), leaves=leaves, average=float(self.average))

    @classmethod
    def unsplit(cls, feature: int, curve: Curve, average: float = 0.0) -> "FeatureTerms":
        return cls(feature, [curve], [], curve, average)

    def shifted(self, c: float) -> "FeatureTerms":
        """Every curve, and the average, moved up by `c`."""
        curves = [curve.shifted(c) for curve in self.curves]
        fallback = self.fallback.shifted(c) if self.leaves else curves[0]
        return replace(self, curves=curves, fallback=fallback, average=self.average + c)

    def regions(self, X: Floats) -> NDArray[np.intp]:
        """For each row of the coded matrix, its index in `curves`, or −1 for the fallback."""
        regions = np.full(len(X), -1 if self.leaves else 0, dtype=np.intp)
        for index, leaf in enumerate(self.leaves):
            regions[leaf.rule.contains(X)] = index
        return regions

    def contribution(self, X: Floats) -> Floats:
        """The feature's term for each row of the coded matrix. Unlike `Model`, it runs `fn`."""
        values, regions = X[:, self.feature], self.regions(X)
        amounts = np.empty(len(X))
        for index, curve in [*enumerate(self.curves), (-1, self.fallback)]:
            rows = regions == index
            if curve.missing is None:
                unlearned = rows & np.isnan(values)
                amounts[unlearned] = self.average
                rows ^= unlearned
            if rows.any():
                amounts[rows] = curve(values[rows])
        return amounts


@dataclass(frozen=True)
class ModelTerms:
    """An intercept, a link, and the terms of each feature in order."""

    intercept: float
    link: Literal["identity", "logit"]
    features: Sequence[FeatureTerms]

    def __post_init__(self) -> None:
        if self.link not in ("identity", "logit"):
            raise ModelError(f'the link is "identity" or "logit", not {self.link!r}')
        if not math.isfinite(self.intercept):
            raise ModelError(f"the intercept must be finite, but is {self.intercept}")
        for index, terms in enumerate(self.features):
            if terms.feature != index:
                raise ModelError(f"the terms at position {index} are for feature {terms.feature}")
            last = max(conditioning_features(terms.leaves), default=0)
            if last >= len(self.features):
                raise ModelError(
                    f"feature {index} has a rule on feature {last}, "
                    f"but there are only {len(self.features)}"
                )
        vars(self).update(intercept=float(self.intercept), features=tuple(self.features))

    @property
    def n_conditional_interactions(self) -> int:
        """K: the number of (feature, conditioning feature) pairs."""
        return sum(len(conditioning_features(terms.leaves)) for terms in self.features)

    def centred(self, X: Floats, weights: Floats | None = None) -> "ModelTerms":
        """The same scores, with each feature averaging zero over the coded rows `X`."""
        means = [float(np.average(f.contribution(X), weights=weights)) for f in self.features]
        features = []
        for terms, mean in zip(self.features, means, strict=True):
            features.append(replace(terms.shifted(-mean), average=0.0))
        return ModelTerms(self.intercept + math.fsum(means), self.link, features)

    def learned_missing(self) -> list[bool]:
        """For each feature, whether its curves and the rules on it provide for a missing value."""
        learned = [all(c.missing is not None for c in f.curves) for f in self.features]
        for terms in self.features:
            for j in conditioning_features(terms.leaves):
                conditions = (leaf.rule.conditions.get(j) for leaf in terms.leaves)
                learned[j] &= any(c is not None and c.missing for c in conditions)
        return learned
