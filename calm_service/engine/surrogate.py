"""The surrogate: centred regional effect curves, plus region offsets fitted by least squares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from calm_service.engine.training import TrainingTable
from calm_service.model.arrays import Floats
from calm_service.model.curve import Curve
from calm_service.model.rules import Partition, Rule
from calm_service.model.terms import FeatureTerms, ModelTerms

if TYPE_CHECKING:
    from calm_service.engine.effects.effect import Effect


@dataclass(frozen=True, eq=False)
class _Part:
    """One feature's centred curves, and each row's amount and region: 0 for the fallback."""

    terms: FeatureTerms
    amounts: Floats
    regions: NDArray[np.intp]


class Surrogates:
    """One effect's surrogates of `target`, else of the teacher's output, on the rows of `table`."""

    def __init__(self, effect: "Effect", table: TrainingTable, target: Floats | None) -> None:
        if target is None:
            target = effect._output if table is effect._table else effect.model(table.X)
        self.target = target
        self._effect, self._X, self._weights = effect, table.X, table.row_weights
        self._mean = float(np.average(target, weights=self._weights))
        self._variance = self._mean_square(target - self._mean)
        self._parts: dict[tuple[int, Partition], _Part] = {}
        self._whole = [self._whole_part(j) for j in range(effect.dim)]
        self._residual = target - self._mean - sum(part.amounts for part in self._whole)

    def r2(self, partitions: Mapping[int, Partition]) -> float:
        """The share of the target's variance that the surrogate explains."""
        if not self._variance:
            return 1.0
        return 1 - self._mean_square(self._solve(partitions)[1]) / self._variance

    def terms(self, partitions: Mapping[int, Partition]) -> ModelTerms:
        features = [part.terms for part in self._whole]
        for j, offsets in self._solve(partitions)[0].items():
            terms = self._part(j, partitions[j]).terms
            pairs = zip([terms.fallback, *terms.curves], offsets, strict=True)
            fallback, *curves = [curve.shifted(offset) for curve, offset in pairs]
            features[j] = replace(terms, curves=curves, fallback=fallback)
        return ModelTerms(self._mean, "identity", features)

    def _solve(self, partitions: Mapping[int, Partition]) -> tuple[dict[int, Floats], Floats]:
        """Each split feature's region offsets, and what is then left of the target."""
        parts = {j: self._part(j, partition) for j, partition in sorted(partitions.items())}
        residual = self._residual + sum(
            self._whole[j].amounts - p.amounts for j, p in parts.items()
        )
        if not parts:
            return {}, residual
        weights = self._weights / self._weights.sum()
        groups = [(part.regions, len(part.terms.curves) + 1) for part in parts.values()]
        # The normal equations of region indicators are just their counts in common.
        gram = np.block(
            [
                [np.bincount(a * n + b, weights, m * n).reshape(m, n) for b, n in groups]
                for a, m in groups
            ]
        )
        sums = np.concatenate([np.bincount(a, weights * residual, m) for a, m in groups])
        solution = np.linalg.lstsq(gram, sums, rcond=1e-10)[0]
        ends = np.cumsum([size for _, size in groups])[:-1]
        offsets = {}
        for j, own, shares in zip(
            parts, np.split(solution, ends), np.split(gram.diagonal(), ends), strict=True
        ):
            # The residual averages zero, so each feature's offsets can; an empty region has none.
            offsets[j] = np.where(shares > 0, own - (own * shares).sum(), 0.0)
            residual = residual - offsets[j][parts[j].regions]
        return offsets, residual

    def _whole_part(self, feature: int) -> _Part:
        curve = self._centred(self._effect.curve(feature), feature, Rule({}))
        return self._measured(FeatureTerms.unsplit(feature, curve))

    def _part(self, feature: int, partition: Partition) -> _Part:
        if (feature, partition) not in self._parts:
            whole, curves = self._whole[feature].terms.fallback, []
            for leaf in partition.leaves:
                was_read = len(self._effect._rows(leaf.rule)) > 0
                curve = self._effect.curve(feature, leaf.rule) if was_read else whole
                curves.append(self._centred(curve, feature, leaf.rule))
            terms = FeatureTerms(feature, curves, partition.leaves, whole)
            self._parts[feature, partition] = self._measured(terms)
        return self._parts[feature, partition]

    def _measured(self, terms: FeatureTerms) -> _Part:
        amounts, regions = terms.contribution(self._X), terms.regions(self._X) + 1
        if terms.leaves and (unclaimed := regions == 0).any():
            mean = float(np.average(amounts[unclaimed], weights=self._weights[unclaimed]))
            terms = replace(terms, fallback=terms.fallback.shifted(-mean))
            amounts[unclaimed] -= mean
        return _Part(terms, amounts, regions)

    def _centred(self, curve: Curve, feature: int, rule: Rule) -> Curve:
        """`curve`, averaging zero in its region, which is also what a level it lacks takes."""
        x = self._X[:, feature]
        rows = rule.contains(self._X)
        if curve.kind == "levels":
            rows &= np.isin(x, curve.x) | np.isnan(x)
        if curve.missing is None:
            rows &= ~np.isnan(x)
        if rows.any():
            curve = curve.shifted(-float(np.average(curve(x[rows]), weights=self._weights[rows])))
        return replace(curve, other=0.0)

    def _mean_square(self, values: Floats) -> float:
        return float(np.average(values**2, weights=self._weights))
