"""The two steps of a fit that can be exchanged: finding regions, and fitting curves in them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from calm_service.definition.rules import Partition
from calm_service.definition.terms import ModelTerms
from calm_service.engine.chain import CalmSequence
from calm_service.engine.data.training import TrainingData
from calm_service.engine.fitters.contract import MaskedFitter
from calm_service.engine.fitters.masked import MaskedTransform
from calm_service.engine.progress import Progress


@dataclass(frozen=True)
class FoundRegions:
    """What a `RegionSearch` gives.

    Attributes
    ----------
    partitions : mapping of int to Partition
        The regions of each feature that is split.
    chain : CalmSequence or None
        The steps that led to them, where the search goes by steps.
    held_out : mapping of str to float
        Scores that the search measured on held-out rows, by name.
    """

    partitions: Mapping[int, Partition]
    chain: CalmSequence | None = None
    held_out: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class FittedCurves:
    """What a `CurveFitter` gives.

    Attributes
    ----------
    terms : ModelTerms, tuple of ModelTerms or None
        The curves, centred over the training rows, or `None` if the fitter can only predict.
        A tuple has those of each output.
    transform, fitter : MaskedTransform, MaskedFitter or None
        The masked design, and the model over it. A surrogate has neither. There is no such model
        with a log link, an offset or many classes.
    flaw : str
        Why `terms` cannot stand in for the fitter's own predictions. It is empty if they can.
    """

    terms: ModelTerms | tuple[ModelTerms, ...] | None
    transform: MaskedTransform | None = None
    fitter: MaskedFitter | None = None
    flaw: str = ""


class RegionSearch(Protocol):
    """Decides which features are split, and into which regions."""

    def find(self, data: TrainingData, progress: Progress) -> FoundRegions: ...


class CurveFitter(Protocol):
    """Fits a curve for each feature, or for each of its regions."""

    def fit(
        self, data: TrainingData, partitions: Mapping[int, Partition], progress: Progress
    ) -> FittedCurves: ...
