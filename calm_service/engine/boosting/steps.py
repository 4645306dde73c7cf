"""The default `RegionSearch` and `CurveFitter`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from calm_service.definition.rules import Partition
from calm_service.engine.boosting.booster import Booster
from calm_service.engine.boosting.masked import MaskedTerms
from calm_service.engine.boosting.monotone import has_gaps, is_contradicted
from calm_service.engine.boosting.outputs import balanced
from calm_service.engine.boosting.settings import BoostSettings, SearchLimits
from calm_service.engine.chain import CalmSequence, EffectSource, Snapshot
from calm_service.engine.data.training import TrainingData
from calm_service.engine.fitters.masked import MaskedTransform
from calm_service.engine.progress import Progress
from calm_service.engine.steps import FittedCurves, FoundRegions
from calm_service.errors import ModelError, quoted


@dataclass(frozen=True)
class LossSearch:
    """`selection="loss"`: keeps the splits that lower the cross-validated loss.

    The partitions from `proposals` compete with the search's own splits. `effect` is only handed
    on to the chain, for a surrogate that may be fitted from it later.
    """

    limits: SearchLimits
    settings: BoostSettings
    seed: int | None
    proposals: Callable[[Progress], Mapping[int, Partition]]
    effect: EffectSource

    def find(self, data: TrainingData, progress: Progress) -> FoundRegions:
        booster = _booster(data, self.settings, self.seed, progress)
        found = booster.search(self.limits, self.proposals(progress))

        def r2(loss: float) -> float:
            return 1 - loss / found.null_loss if found.null_loss else 1.0

        snapshots = [Snapshot(0, {}, r2(found.additive_loss))]
        for step in found.steps:
            partitions = {j: data.coding.partition(p) for j, p in step.partitions.items()}
            snapshots.append(Snapshot(len(snapshots), partitions, r2(step.loss), step.feature))
        measure = "R²" if data.task == "regression" else "R² of the log loss"
        if data.target and data.target.power is not None:
            measure = "R² of the deviance"
        speciality = data.target.speciality if data.target else ""
        chain = CalmSequence(
            snapshots, data.coding, self.effect, f"held-out {measure}", speciality=speciality
        )
        held_out = {
            f"{measure} in the search": chain.final.r2,
            f"{measure} in the search, with no regions": chain.gam.r2,
        }
        return FoundRegions(chain.final.partitions, chain, held_out)


@dataclass(frozen=True)
class BoostedCurves:
    """`curve_fitter="boost"`: bagged, cyclic gradient boosting on histograms."""

    settings: BoostSettings
    seed: int | None

    def fit(
        self, data: TrainingData, partitions: Mapping[int, Partition], progress: Progress
    ) -> FittedCurves:
        for j in self.settings.monotone_features(data.schema):
            if not any(has_gaps(partition, j, data.X) for partition in partitions.values()):
                continue
            name = quoted(data.names[j])
            message = (
                f"some values of {name} lie in no region, so the score need not be monotone in it"
            )
            warnings.warn(message, stacklevel=2)
        outputs = _booster(data, self.settings, self.seed, progress).fit_outputs(partitions)
        outputs = [terms.constrained(self.settings.directions(data.schema)) for terms in outputs]
        for term in outputs[0].features:
            if term.monotone and is_contradicted(term, data.cases.X, data.cases.y):
                way = "raise" if term.monotone > 0 else "lower"
                message = (
                    f"{quoted(data.names[term.feature])} may only {way} the score, but the rows "
                    "run the other way, so its curve is flat"
                )
                is_class = data.task == "classification"
                warnings.warn(message + ": check the positive class" * is_class, stacklevel=2)
        transform = MaskedTransform(partitions, len(data.schema), data.schema)
        if data.target and data.target.speciality:
            return FittedCurves(balanced(outputs, data), transform)
        (terms,) = outputs
        return FittedCurves(terms, transform, MaskedTerms(terms))


def _booster(
    data: TrainingData, settings: BoostSettings, seed: int | None, progress: Progress
) -> Booster:
    cases, target = data.cases, data.target
    assert target is not None
    if target.outputs > 1 and (monotone := settings.monotone_features(data.schema)):
        reason = "but with more than two classes there is no one score to raise or lower"
        raise ModelError(f"{quoted(data.names[monotone[0]])} is to be monotone, {reason}")
    return Booster(
        cases.X,
        data.schema,
        cases.y,
        cases.weights,
        folds=cases.folds,
        task=data.task,
        classes=max(target.outputs, 2),
        power=target.power,
        offsets=cases.offsets,
        random_state=seed,
        settings=settings,
        progress=progress,
    )
