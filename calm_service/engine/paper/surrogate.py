"""The surrogate: centred regional effect curves, plus region offsets fitted by least squares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Partition
from calm_service.definition.terms import FeatureTerms, ModelTerms
from calm_service.engine.data.training import TrainingData
from calm_service.engine.extremes import without_extremes
from calm_service.engine.paper.effects.probe import Probe
from calm_service.engine.paper.teachers.teacher import check_probabilities
from calm_service.engine.progress import Progress
from calm_service.engine.steps import FittedCurves
from calm_service.errors import ModelError, quoted

# A teacher is wrong, and not merely weak, if on so many rows its squared error exceeds the
# target's variance by this factor.
_CHECKED_ROWS = 2000
_WORSE = 1.1


@dataclass(frozen=True)
class SurrogateCurves:
    """The `CurveFitter` named `"surrogate"`. Its offsets fit `y` if `to_y`, else the teacher."""

    probe: Probe
    to_y: bool

    def fit(
        self, data: TrainingData, partitions: Mapping[int, Partition], progress: Progress
    ) -> FittedCurves:
        surrogates = Surrogates(self.probe, data, data.y if self.to_y else None)
        if data.task == "classification":
            check_probabilities(surrogates.target)
        self._check_teacher(data)
        return FittedCurves(without_extremes(surrogates.terms(partitions), data.schema, data.X))

    def _check_teacher(self, data: TrainingData) -> None:
        """A surrogate copies its teacher, so one of the other class or another unit spoils it."""
        if data.target is None:
            return
        rows = np.sort(np.random.default_rng(0).permutation(len(data.X))[:_CHECKED_ROWS])
        y, weights = data.y[rows], data.row_weights[rows]
        error = y - self.probe.teacher(data.X[rows])
        if self.to_y:
            # Offsets that are fitted to y make up for a constant gap.
            error -= np.average(error, weights=weights)
        variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
        if y.min() < y.max() and np.average(error**2, weights=weights) > _WORSE * variance:
            wanted = "y in its own unit"
            if data.target.classes is not None:
                wanted = f"the probability of {quoted(data.target.classes[1])}"
            message = "the surrogate would copy a teacher that predicts y worse than y's mean does"
            raise ModelError(f"{message}; it should give {wanted}")


@dataclass(frozen=True, eq=False)
class _Part:
    """One feature's curves with their means, and each row's centred amount and region.

    Region 0 has the rows that no leaf claims, and the curve of all rows.
    """

    curves: list[Curve]
    means: list[float]
    amounts: Floats
    regions: NDArray[np.intp]

    def placed(self, offsets: Floats) -> list[Curve]:
        """The curves, each shifted to average its offset. A level that one lacks takes that too."""
        return [
            replace(curve.shifted(offset - mean), other=offset)
            for curve, mean, offset in zip(self.curves, self.means, offsets, strict=True)
        ]


class Surrogates:
    """One effect's surrogates of `target`, else of the teacher's output, on the rows of `table`."""

    def __init__(self, probe: Probe, table: TrainingData, target: Floats | None) -> None:
        if target is None:
            target = probe.output if table.X is probe.training.X else probe.teacher(table.X)
        self.target = target
        self._probe, self._X = probe, table.X
        self._shares = table.row_weights / table.row_weights.sum()
        self._mean = self._average(target)
        self._variance = self._average((target - self._mean) ** 2)
        self._parts: dict[tuple[int, Partition], _Part] = {}
        everywhere = np.zeros(len(target), dtype=np.intp)
        curves = (probe.local(j).curve(probe.rows(None)) for j in range(len(table.schema)))
        self._whole = [self._centred(j, [curve], everywhere) for j, curve in enumerate(curves)]
        self._residual = target - self._mean - sum(part.amounts for part in self._whole)

    def r2(self, partitions: Mapping[int, Partition]) -> float:
        """The share of the target's variance that the surrogate explains."""
        if not self._variance:
            return 1.0
        return 1 - self._average(self._solve(partitions)[1] ** 2) / self._variance

    def terms(self, partitions: Mapping[int, Partition]) -> ModelTerms:
        features = [
            FeatureTerms.unsplit(j, part.placed(np.zeros(1))[0])
            for j, part in enumerate(self._whole)
        ]
        for j, offsets in self._solve(partitions)[0].items():
            fallback, *curves = self._part(j, partitions[j]).placed(offsets)
            features[j] = FeatureTerms(j, curves, partitions[j].leaves, fallback)
        return ModelTerms(self._mean, "identity", features)

    def _solve(self, partitions: Mapping[int, Partition]) -> tuple[dict[int, Floats], Floats]:
        """Each split feature's region offsets, and what is then left of the target."""
        if not partitions:
            return {}, self._residual
        parts = {j: self._part(j, partitions[j]) for j in sorted(partitions)}
        residual = self._residual + sum(self._whole[j].amounts - parts[j].amounts for j in parts)
        edges = list(accumulate((len(part.curves) for part in parts.values()), initial=0))
        size = edges[-1]
        columns = [part.regions + edge for part, edge in zip(parts.values(), edges, strict=False)]
        # The Gram matrix of the regions' indicators holds the share of rows in each two of them.
        pairs = (np.bincount(a * size + b, self._shares, size**2) for a in columns for b in columns)
        gram = sum(pairs, np.zeros(size**2)).reshape(size, size)
        sums = np.sum([np.bincount(a, self._shares * residual, size) for a in columns], axis=0)
        solution = np.linalg.lstsq(gram, sums, rcond=1e-10)[0]
        offsets = {}
        for j, (start, stop) in zip(parts, pairwise(edges), strict=True):
            own, shares = solution[start:stop], gram.diagonal()[start:stop]
            # The residual averages zero, so each feature's offsets can; an empty region has none.
            offsets[j] = np.where(shares > 0, own - (own * shares).sum(), 0.0)
            residual -= offsets[j][parts[j].regions]
        return offsets, residual

    def _part(self, feature: int, partition: Partition) -> _Part:
        if (part := self._parts.get((feature, partition))) is None:
            curves, regions = [*self._whole[feature].curves], np.zeros(len(self._X), dtype=np.intp)
            for leaf in partition.leaves:
                regions[leaf.rule.contains(self._X)] = len(curves)
                read = self._probe.rows(leaf.rule)
                curves.append(self._probe.local(feature).curve(read) if len(read) else curves[0])
            part = self._parts[feature, partition] = self._centred(feature, curves, regions)
        return part

    def _centred(self, feature: int, curves: list[Curve], regions: NDArray[np.intp]) -> _Part:
        x, amounts, means = self._X[:, feature], np.zeros(len(regions)), []
        for region, curve in enumerate(curves):
            learned = np.isin(x, curve.x) if curve.kind == "levels" else ~np.isnan(x)
            if curve.missing is not None:
                learned |= np.isnan(x)
            own = learned & (regions == region)
            # A curve whose region has no rows is centred over all.
            rows = np.flatnonzero(own if own.any() else learned)
            values, shares = curve(x[rows]), self._shares[rows]
            means.append(float((values * shares).sum() / (shares.sum() or 1.0)))
            if own.any():
                amounts[rows] = values - means[-1]
        return _Part(curves, means, amounts, regions)

    def _average(self, values: Floats) -> float:
        # A dot product's rounding would depend on the number of threads.
        return float((values * self._shares).sum())
