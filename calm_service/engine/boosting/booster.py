"""One table, binned once, on which regions are searched for and curves are fitted."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from calm_service._kernels import boosting
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Partition
from calm_service.definition.schema import Schema
from calm_service.definition.terms import FeatureTerms, ModelTerms
from calm_service.engine.boosting.bins import Bins, Indexes, LevelBins, NumberBins
from calm_service.engine.boosting.finishing import BinnedCurves
from calm_service.engine.boosting.forks import forks_of
from calm_service.engine.boosting.hosting import hosted
from calm_service.engine.boosting.monotone import in_order
from calm_service.engine.boosting.moves import CandidateMove, MoveGenerator
from calm_service.engine.boosting.outputs import centred_over_classes
from calm_service.engine.boosting.regions import RegionTree, region_of_rows
from calm_service.engine.boosting.search import GreedySearch, SearchResult
from calm_service.engine.boosting.settings import BoostSettings, SearchLimits
from calm_service.engine.boosting.shrinkage import plain_share
from calm_service.engine.boosting.splits import TreeGrower
from calm_service.engine.boosting.training import ScaledTarget, Trainer, column
from calm_service.engine.boosting.workers import Workers
from calm_service.engine.data.folds import Folds
from calm_service.engine.data.targets import Task
from calm_service.engine.progress import Progress, no_progress

# The search looks at a sample of a larger table, and at less for many classes. The curves are
# fitted on all of it.
SEARCH_ROWS = 100_000
SEARCH_BINS = 128


class Booster:
    """Coded rows with their target, which numbers the `classes` from 0 when classifying.

    With a `power`, a regression has a log link and the Tweedie loss of that power. `offsets` are
    added to the log-odds of two classes.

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
        folds: Folds | None = None,
        task: Task = "regression",
        classes: int = 2,
        power: float | None = None,
        offsets: Floats | None = None,
        random_state: int | None = None,
        settings: BoostSettings | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._coded, self._schema = coded, schema
        self._settings = settings or BoostSettings()
        self._directions = self._settings.directions(schema)
        self._specials = self._settings.specials(schema)
        folds = folds or Folds(y)
        if task == "classification":
            self._target = ScaledTarget.of_classes(y, weights, folds, classes, offsets)
        elif power is None:
            self._target = ScaledTarget.of_values(y, weights, folds)
        else:
            self._target = ScaledTarget.of_rates(y, weights, folds, power)
        self._outputs = len(self._target.starts)
        self._seed = np.random.SeedSequence(random_state)
        self._progress = progress or no_progress

    def search(
        self, limits: SearchLimits, proposals: Mapping[int, Partition] | None = None
    ) -> SearchResult:
        """Choose regions. A teacher's `proposals` compete with the search's own splits."""
        random = np.random.default_rng(self._seed)
        rows: Indexes | slice = slice(None)
        target, most = self._target, SEARCH_ROWS // min(math.ceil(self._outputs / 3), 5)
        if len(self._coded) > most:
            rows, target = target.sample(most, random)
        coded = np.asfortranarray(self._coded[rows])
        with Workers() as workers:
            features = range(len(self._schema))
            bins = workers.map(lambda j: self._bins(coded, j, SEARCH_BINS), features)
            codes = workers.map(lambda j: bins[j].codes(coded[:, j]), features)
            bags = target.bags(list(map(column, bins, codes, self._directions)), random)
            varied = [j for j in features if codes[j].min() < codes[j].max()]
            own, by = limits.partition_features, limits.conditioning_features
            limits = replace(
                limits,
                partition_features=[j for j in varied if own is None or j in own],
                # The search's bags do not keep regions in the order that a monotone feature needs.
                conditioning_features=[
                    j for j in varied if (by is None or j in by) and not self._directions[j]
                ],
            )
            moves = MoveGenerator(TreeGrower(coded, bins, codes), limits, workers)
            trainer = Trainer(len(coded), len(features), workers, self._outputs)
            offers = [
                CandidateMove(j, RegionTree.of(p, coded))
                for j, p in (proposals or {}).items()
                if p.leaves
            ]
            return GreedySearch(bags, target, moves, trainer).run(
                offers, partial(self._progress, "search")
            )

    def fit(self, partitions: Mapping[int, Partition]) -> ModelTerms:
        """`fit_outputs`, where there is only one."""
        (terms,) = self.fit_outputs(partitions)
        return terms

    def fit_outputs(self, partitions: Mapping[int, Partition]) -> list[ModelTerms]:
        """Fit each output's curves in these regions, centred over the rows."""
        split = {j: partition for j, partition in partitions.items() if len(partition.leaves) > 1}
        intercepts, outputs = [], []
        for intercept, binned in self._binned_curves(split):
            for j, partition in split.items():
                binned[j] = in_order(binned[j], partition, self._directions)
            intercepts.append(intercept + sum(own.mean for own in binned))
            outputs.append(hosted([own.centred() for own in binned], split, self._directions))
        if len(outputs) > 1:
            for j, regional in enumerate(outputs[0]):
                for place in range(len(regional)):
                    centred = centred_over_classes([curves[j][place] for curves in outputs])
                    for curves, curve in zip(outputs, centred, strict=True):
                        curves[j][place] = curve

        def features(curves: list[list[Curve]]) -> list[FeatureTerms]:
            return [
                FeatureTerms(j, own, split[j].leaves, fallback)
                if j in split
                else FeatureTerms.unsplit(j, own[0])
                for j, (*own, fallback) in enumerate(curves)
            ]

        each = zip(intercepts, map(features, outputs), strict=True)
        return [ModelTerms(intercept, self._target.link, own) for intercept, own in each]

    def _binned_curves(
        self, split: Mapping[int, Partition]
    ) -> list[tuple[float, list[BinnedCurves]]]:
        """For each output, the score that boosting starts from and what each feature adds."""
        settings, target = self._settings, self._target
        rows, features = self._coded.shape
        most = min(max(rows // 16, 256), 1024)
        regions = {j: (region_of_rows(p, self._coded), forks_of(p)) for j, p in split.items()}

        def prepare(j: int) -> tuple[Bins, boosting.Column, Floats]:
            bins = self._bins(self._coded, j, most)
            codes = bins.codes(self._coded[:, j])
            region, forks = regions.get(j, (np.zeros(rows, np.uint8), []))
            count = len(forks) + 1
            # Rows in no region share one more bin, which is the fallback.
            codes[region == count] = bins.count
            cells = (region % count).astype(np.intp) * (bins.count + 1) + codes
            weights = np.bincount(cells, target.weights, count * (bins.count + 1)).astype(float)
            return bins, column(bins, codes, self._directions[j], 1), weights.reshape(count, -1)

        def start(seed: int) -> boosting.Bags:
            bags = target.bags(columns, np.random.default_rng(seed))
            for j, (region, forks) in regions.items():
                bags.set_regions(j, region % (len(forks) + 1), forks, 0)
            return bags

        places = [(j, output) for output in range(self._outputs) for j in range(features)]
        with Workers() as workers:
            bins, columns, weights = zip(*workers.map(prepare, range(features)), strict=True)
            count = math.ceil(settings.outer_bags / boosting.BAGS)
            seeds = self._seed.generate_state(count).tolist()
            # Dealing the rows takes as much memory as the bags do, so it is done for one at a time.
            groups = list(map(start, seeds))
            trainer = Trainer(rows, features, workers, self._outputs)
            done = 0.0
            for done in trainer.converge(groups, settings.learning_rate, settings.max_rounds):
                self._progress("curves", done)
            curves = {at: [bags.curves(*at) for bags in groups] for at in places}
            variances = {at: [bags.variances(*at) for bags in groups] for at in places}
            # The plain model takes the memory of the bags that it is not compared with.
            del groups[1:]
            share = 0.0
            if regions:
                plain = target.bags(columns, np.random.default_rng(seeds[0]))
                for _ in trainer.converge([plain], settings.learning_rate, settings.max_rounds):
                    self._progress("curves", done)
                splits = sum(len(forks) for _, forks in regions.values())
                share = plain_share(target, groups[0], plain, splits)

        def finished(j: int, output: int) -> BinnedCurves:
            bagged = np.concatenate(curves[j, output], axis=2, dtype=np.float64)
            if share:
                bagged += share * (np.tile(plain.curves(j, output), count) - bagged)
            variance = np.mean(variances[j, output], axis=0).reshape(weights[j].shape)
            own = BinnedCurves.of(bins[j], bagged, variance, weights[j], self._directions[j])
            return own.scaled(target.scale)

        outputs = [
            (target.offset + first, [finished(j, output) for j in range(features)])
            for output, first in enumerate(target.starts)
        ]
        self._progress("curves", 1.0)
        return outputs

    def _bins(self, coded: Floats, feature: int, most: int) -> Bins:
        if self._schema[feature].levels is not None:
            return LevelBins.of(coded[:, feature])
        most = self._settings.max_bins or most
        return NumberBins.of(coded[:, feature], most, self._specials[feature])
