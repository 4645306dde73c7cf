"""Fitting. A fit is `TrainingData -> RegionSearch -> CurveFitter -> Model`; see `fit.py`."""

from importlib import import_module
from typing import TYPE_CHECKING

from calm_service.definition.curve import Curve
from calm_service.definition.rules import Interval, Leaf, LevelSet, Partition, Rule
from calm_service.definition.terms import FeatureTerms, ModelTerms
from calm_service.engine.chain import CalmSequence, Snapshot
from calm_service.engine.estimators import CALMClassifier, CALMRegressor
from calm_service.engine.executable import ExecutableCALM
from calm_service.engine.fitters.contract import AdditiveTerms, FitterContext, MaskedFitter
from calm_service.engine.fitters.masked import MaskedTransform
from calm_service.engine.given_regions import fit_chain, fit_partitions
from calm_service.engine.registry import register_curve_fitter, register_teacher

__all__ = [
    "ALE", "PDP", "RHALE", "AdditiveTerms", "CALMClassifier", "CALMRegressor", "CalmSequence",
    "Curve", "Effect", "ExecutableCALM", "FeatureTerms", "FitterContext", "Interval", "Leaf",
    "LevelSet", "MaskedFitter", "MaskedTransform", "ModelTerms", "Partition", "Rule", "ShapEffect",
    "Snapshot", "fit_chain", "fit_partitions", "register_curve_fitter", "register_teacher",
]  # fmt: skip

# The effects are imported on first use, since the default fit needs none of them.
_EFFECTS = {"ALE": "ale", "RHALE": "ale", "Effect": "effect", "PDP": "pdp", "ShapEffect": "shapley"}

if TYPE_CHECKING:
    from calm_service.engine.paper.effects.ale import ALE, RHALE
    from calm_service.engine.paper.effects.effect import Effect
    from calm_service.engine.paper.effects.pdp import PDP
    from calm_service.engine.paper.effects.shapley import ShapEffect
else:

    def __getattr__(name: str) -> object:
        if name not in _EFFECTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.paper.effects.{_EFFECTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
