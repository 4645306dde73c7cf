"""Each term of a model, merged into a few bands whose values can be refitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.coverage import uncovered_row
from calm_service.definition.curve import Curve
from calm_service.definition.definition import Definition
from calm_service.definition.monotone import keeps_direction, ordered_regions
from calm_service.definition.special import ordinary_steps
from calm_service.definition.terms import FeatureTerms, PairTerm
from calm_service.editing.segments import isotonic
from calm_service.editing.slots import Places, Slots

# Every slot has this much weight beside its rows', so that one without rows keeps its value.
_TRACE = 1e-12
# The curve of a region that no row is in is merged as if this share of them were.
_EMPTY_REGION = 0.01


@dataclass(frozen=True)
class BandLimits:
    """The `most` bands of a curve, and the squared error that each must explain.

    `sizes` has each row's share of the least that a band may hold.
    """

    most: int
    price: float
    sizes: Floats


class BandedTerm:
    """`cells` has each row's band, and `values` is by output and band.

    A band that is not `free` stands for what the model has not learned, and is never refitted.
    """

    def __init__(self, cells: Places, sums: Floats, weights: Floats) -> None:
        self.cells = cells
        self.values = sums / weights
        self.free = np.ones(sums.shape, dtype=bool)

    def constrain(self, output: int, values: Floats, weights: Floats) -> Floats:
        """Values near to `values` that keep to the term's constraints."""
        return values


class BandedFeature(BandedTerm):
    """The bands of a feature's regions, one region after another, and then of its fallback."""

    def __init__(
        self, definition: Definition, j: int, X: Floats, weights: Floats, limits: BandLimits
    ) -> None:
        self._terms = terms = [one.features[j] for one in definition.terms]
        leaves = terms[0].leaves
        self._olds = olds = [[*t.curves, t.fallback] if leaves else [t.fallback] for t in terms]
        self._slots = slots = Slots.of(definition.schema[j], X[:, j], [c for o in olds for c in o])
        count, places = len(olds[0]), slots.places(X[:, j])
        cells = terms[0].regions(X) % count * len(slots) + places
        totals = _summed(cells, weights, count * len(slots)).reshape(count, -1)
        everywhere = totals.sum(axis=0) * _EMPTY_REGION
        traces = _TRACE + np.outer(~totals.any(axis=1), everywhere)
        sums = np.array(
            [
                _summed(cells, weights * term.value(X), totals.size).reshape(totals.shape)
                + traces * [term.heights(curve, slots.values) for curve in curves]
                for term, curves in zip(terms, olds, strict=True)
            ]
        )
        totals = totals + traces

        self._ordered = [
            pair
            for k, other in enumerate(definition.terms[0].features)
            if other.monotone
            for pair in ordered_regions(leaves, k, other.monotone)
        ]
        # Curves that must stay in order share their edges, and the classes always do.
        groups = [list(range(count))] if self._ordered else [[region] for region in range(count)]
        bands = np.empty(totals.shape, np.intp)
        sizes = _summed(cells, limits.sizes, totals.size).reshape(totals.shape)
        for group in groups:
            own = sums[:, group].reshape(-1, len(slots)).T, np.tile(totals[group].T, len(terms))
            bands[group] = slots.bands(*own, sizes[group].sum(axis=0), limits.most, limits.price)
        self._bands = bands + np.r_[0, np.cumsum(bands[:-1, -1] + 1)][:, None]
        flat = self._bands.ravel()
        by_band = np.array([_summed(flat, one.ravel()) for one in sums])
        super().__init__(flat[cells], by_band, _summed(flat, totals.ravel()))

        reached = count - (bool(leaves) and uncovered_row(leaves, definition.schema) is None)
        self._directions = [
            0 if slots.edges is None else term.monotone or _direction(curves[:reached])
            for term, curves in zip(terms, olds, strict=True)
        ]
        for free, curves in zip(self.free, olds, strict=True):
            for own_bands, curve in zip(self._bands, curves, strict=True):
                free[own_bands[np.isin(slots.values, curve.unseen)]] = False
                free[own_bands[-1]] = curve.missing is not None

    def constrain(self, output: int, values: Floats, weights: Floats) -> Floats:
        if direction := self._directions[output]:
            for bands in self._bands:
                run = slice(bands[0], bands[self._slots.ordinary - 1] + 1)
                values[run] = direction * isotonic(direction * values[run], weights[run])
        if self._ordered:
            curves = values.reshape(len(self._bands), -1)
            totals = weights.reshape(curves.shape).sum(axis=1)
            # Minima, maxima and fixed averages of monotone curves are monotone.
            for low, high in self._ordered:
                mean = np.average(curves[[low, high]], axis=0, weights=totals[[low, high]])
                curves[low], curves[high] = (
                    np.minimum(curves[low], mean),
                    np.maximum(curves[high], mean),
                )
            for low, high in self._ordered * len(curves):
                curves[high] = np.maximum(curves[low], curves[high])
        return values

    def term(self, output: int) -> FeatureTerms:
        curves = []
        for bands, old in zip(self._bands, self._olds[output], strict=True):
            new = self._slots.curve(self.values[output, bands])
            missing = None if old.missing is None else new.missing
            curves.append(replace(new, missing=missing, special=old.special, unseen=old.unseen))
        return replace(self._terms[output], curves=curves[:-1] or curves, fallback=curves[-1])


class BandedPair(BandedTerm):
    """The cells of a pair's table, with each of its sides merged into bands."""

    def __init__(
        self, definition: Definition, index: int, X: Floats, weights: Floats, limits: BandLimits
    ) -> None:
        pairs = [one.pairs[index] for one in definition.terms]
        self._features, axes = pairs[0].features, pairs[0].axes
        heights = [pair.value(X) * weights for pair in pairs]
        slots, places, olds = [], [], []
        for j, axis in zip(self._features, axes, strict=True):
            slots.append(Slots.of(definition.schema[j], X[:, j], [axis]))
            places.append(slots[-1].places(X[:, j]))
            olds.append(axis(slots[-1].values).astype(np.intp))

        def tally(rows: Sequence[Places], at: Sequence[Places]) -> tuple[Floats, Floats]:
            """Sums and weights by the sides' places. `at` has each place's index in the table."""
            shape = len(at[0]), len(at[1])
            cells, size = np.ravel_multi_index(tuple(rows), shape), shape[0] * shape[1]
            sums = [
                _summed(cells, own, size).reshape(shape) + _TRACE * pair.values[np.ix_(*at)]
                for pair, own in zip(pairs, heights, strict=True)
            ]
            return np.array(sums), _summed(cells, weights, size).reshape(shape) + _TRACE

        bands = []
        for side in (0, 1):
            rows, at = list(pairs[0].cells(X)), [np.arange(n) for n in pairs[0].values.shape]
            rows[side], at[side] = places[side], olds[side]
            sums, totals = tally(rows, at)
            sums = np.moveaxis(sums, side + 1, 0).reshape(len(slots[side]), -1)
            totals = np.tile(np.moveaxis(totals, side, 0), len(pairs))
            sizes = _summed(places[side], limits.sizes, len(slots[side]))
            bands.append(slots[side].bands(sums, totals, sizes, limits.most, limits.price))
        self._axes = slots[0].curve(bands[0].astype(float)), slots[1].curve(bands[1].astype(float))
        rows = [own[place] for own, place in zip(bands, places, strict=True)]
        at = [
            old[np.unique(own, return_index=True)[1]] for old, own in zip(olds, bands, strict=True)
        ]
        sums, totals = tally(rows, at)
        self._shape = totals.shape
        cells = np.asarray(np.ravel_multi_index(tuple(rows), self._shape))
        super().__init__(cells, sums.reshape(len(pairs), -1), totals.ravel())

    def term(self, output: int) -> PairTerm:
        return PairTerm(self._features, self._axes, self.values[output].reshape(self._shape))


def _summed(cells: Places, weights: Floats, size: int = 0) -> Floats:
    return np.asarray(np.bincount(cells, weights, size), dtype=np.float64)


def _direction(curves: Sequence[Curve]) -> int:
    """The way in which all the curves go, if they have enough steps for that to be no accident.

    An imported model, or a file of release 1.0.0, does not say which features were constrained.
    """
    if max(len(ordinary_steps(c)[1] if c.kind == "step" else c.y) for c in curves) < 3:
        return 0
    return sum(way for way in (1, -1) if all(keeps_direction(curve, way) for curve in curves))
