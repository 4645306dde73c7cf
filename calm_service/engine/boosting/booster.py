"""One table, binned once, on which regions are searched for and curves are fitted."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from calm_service._kernels import boosting
from calm_service.engine.boosting.bins import Bins, Indexes, LevelBins, NumberBins
from calm_service.engine.boosting.moves import Move, Moves
from calm_service.engine.boosting.regions import Bytes, Tree, region_of_rows
from calm_service.engine.boosting.search import Search, SearchResult
from calm_service.engine.boosting.settings import BoostSettings, SearchLimits
from calm_service.engine.boosting.splits import Splitter
from calm_service.engine.boosting.training import Target, Trainer, column
from calm_service.engine.boosting.workers import Workers
from calm_service.engine.fitters import Task
from calm_service.engine.progress import Progress
from calm_service.model.arrays import Floats
from calm_service.model.curve import Curve
from calm_service.model.rules import Partition
from calm_service.model.schema import Schema
from calm_service.model.terms import FeatureTerms, ModelTerms

# The search looks at a sample of a larger table. The curves are fitted on all of it.
SEARCH_ROWS = 100_000
SEARCH_BINS = 128


class Booster:
    """Coded rows with their target, which is 0 or 1 when classifying.

    `progress(stage, fraction)` is called often, on the calling thread. The stages are
    `"search"` and `"curves"`. Whatever it raises stops the work.
    """

    def __init__(
        self,
        coded: Floats,
        schema: Schema,
        y: Floats,
        weights: Floats | None = None,
        *,
        task: Task = "regression",
        random_state: int | None = None,
        settings: BoostSettings | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._coded, self._schema = coded, schema
        self._settings = settings or BoostSettings()
        self._directions = self._settings.directions(schema)
        self._specials = self._settings.specials(schema)
        self._target = Target.of(y, weights, logistic=task == "classification")
        self._seed = np.random.SeedSequence(random_state)
        self._progress = progress or (lambda stage, fraction: None)

    def search(
        self, limits: SearchLimits, proposals: Mapping[int, Partition] | None = None
    ) -> SearchResult:
        """Choose regions. A teacher's `proposals` compete with the search's own splits."""
        random = np.random.default_rng(self._seed)
        rows: Indexes | slice = slice(None)
        if len(self._coded) > SEARCH_ROWS:
            rows = np.sort(random.choice(len(self._coded), SEARCH_ROWS, replace=False))
        coded = np.asfortranarray(self._coded[rows])
        with Workers() as workers:
            features = range(len(self._schema))
            bins = workers.map(lambda j: self._bins(coded, j, SEARCH_BINS), features)
            codes = workers.map(lambda j: bins[j].codes(coded[:, j]), features)
            target = self._target.subset(rows)
            bags = target.bags(list(map(column, bins, codes, self._directions)), random)
            varied = [j for j in features if codes[j].min() < codes[j].max()]
            own, by = limits.partition_features, limits.conditioning_features
            limits = replace(
                limits,
                partition_features=[j for j in varied if own is None or j in own],
                # A rule on a monotone feature would let the score jump the wrong way.
                conditioning_features=[
                    j for j in varied if (by is None or j in by) and not self._directions[j]
                ],
            )
            moves = Moves(Splitter(coded, bins, codes), limits, workers)
            trainer = Trainer(len(coded), len(features), workers)
            offers = [Move(j, Tree.of(p, coded)) for j, p in (proposals or {}).items() if p.leaves]
            return Search(bags, target, moves, trainer).run(
                offers, partial(self._progress, "search")
            )

    def fit(self, partitions: Mapping[int, Partition]) -> ModelTerms:
        """Fit curves in these regions, centred over the rows."""
        split = {j: partition for j, partition in partitions.items() if len(partition.leaves) > 1}
        regions = {j: (region_of_rows(p, self._coded), len(p.leaves)) for j, p in split.items()}
        intercept, curves = self.fit_regions(regions)
        features = [
            FeatureTerms(j, own, split[j].leaves, fallback)
            if j in split
            else FeatureTerms.unsplit(j, own[0])
            for j, (*own, fallback) in enumerate(curves)
        ]
        return ModelTerms(intercept, "logit" if self._target.logistic else "identity", features)

    def fit_regions(
        self, regions: Mapping[int, tuple[Bytes, int]]
    ) -> tuple[float, list[list[Curve]]]:
        """The intercept and, for each feature, its regions' curves and a constant fallback.

        A split feature has each row's region and their count. A row in none has the count.
        """
        settings, target = self._settings, self._target
        rows, features = self._coded.shape
        most = min(max(rows // 16, 256), 1024)

        def prepare(j: int) -> tuple[Bins, boosting.Column, Floats]:
            bins = self._bins(self._coded, j, most)
            codes = bins.codes(self._coded[:, j])
            region, count = regions.get(j, (np.zeros(rows, np.uint8), 1))
            # Rows in no region share one more bin, which is the fallback.
            codes[region == count] = bins.count
            cells = (region % count).astype(np.intp) * (bins.count + 1) + codes
            weights = np.bincount(cells, target.weights, count * (bins.count + 1)).astype(float)
            return bins, column(bins, codes, self._directions[j], 1), weights.reshape(count, -1)

        def start(seed: int) -> boosting.Bags:
            bags = target.bags(columns, np.random.default_rng(seed))
            for j, (region, count) in regions.items():
                bags.set_regions(j, region % count, count)
            return bags

        with Workers() as workers:
            bins, columns, weights = zip(*workers.map(prepare, range(features)), strict=True)
            count = math.ceil(settings.outer_bags / boosting.BAGS)
            groups = workers.map(start, self._seed.generate_state(count).tolist())
            trainer = Trainer(rows, features, workers)
            for done in trainer.converge(groups, settings.learning_rate, settings.max_rounds):
                self._progress("curves", done)
        intercept, curves = target.offset + target.start, []
        for j in range(features):
            bagged = np.concatenate([bags.curves(j) for bags in groups], axis=2, dtype=np.float64)
            mean, own = _curves(bins[j], bagged * target.scale, weights[j], self._directions[j])
            intercept += mean
            curves.append(own)
        self._progress("curves", 1.0)
        return intercept, curves

    def _bins(self, coded: Floats, feature: int, most: int) -> Bins:
        if self._schema[feature].levels is not None:
            return LevelBins.of(coded[:, feature])
        most = self._settings.max_bins or most
        return NumberBins.of(coded[:, feature], most, self._specials[feature])


def _curves(
    bins: Bins, bagged: Floats, weights: Floats, direction: int
) -> tuple[float, list[Curve]]:
    """A feature's mean and its centred curves, from its values by region, bin and bag."""
    means = np.einsum("rbg,rb->g", bagged, weights / weights.sum())
    centred = bagged - means
    values, spreads = centred.mean(axis=2), centred.std(axis=2)
    if direction:
        # Rounding in float32 may have left steps of a few units in the last place the wrong way.
        ordered = values[:, : len(bins.positions)]
        ordered[:] = direction * np.maximum.accumulate(direction * ordered, axis=1)
    curves = []
    for y, spread, weight in zip(values[:, :-1], spreads[:, :-1], weights[:, :-1], strict=True):
        average = float(np.sum(y * weight) / (weight.sum() or 1.0))
        curves.append(bins.curve(y, spread, average))
    fallback = Curve.constant(values[0, -1] if weights[0, -1] else 0.0)
    return float(means.mean()), [*curves, fallback]
