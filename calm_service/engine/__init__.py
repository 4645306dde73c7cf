"""Fitting: teachers, effects, partitions, the chain, curve fitters and the estimators."""

from calm_service.engine.chain import CalmSequence, Snapshot
from calm_service.engine.effects.ale import ALE, RHALE
from calm_service.engine.effects.effect import Effect
from calm_service.engine.effects.pdp import PDP
from calm_service.engine.effects.shapley import ShapEffect
from calm_service.engine.estimators import CALMClassifier, CALMRegressor
from calm_service.engine.executable import ExecutableCALM
from calm_service.engine.fitters import AdditiveTerms, FitterContext, MaskedFitter
from calm_service.engine.fitting import fit_chain, fit_partitions
from calm_service.engine.registry import register_curve_fitter, register_teacher
from calm_service.model.curve import Curve
from calm_service.model.masked import MaskedTransform
from calm_service.model.rules import Interval, Leaf, LevelSet, Partition, Rule
from calm_service.model.terms import FeatureTerms, ModelTerms

__all__ = [
    "ALE", "PDP", "RHALE", "AdditiveTerms", "CALMClassifier", "CALMRegressor", "CalmSequence",
    "Curve", "Effect", "ExecutableCALM", "FeatureTerms", "FitterContext", "Interval", "Leaf",
    "LevelSet", "MaskedFitter", "MaskedTransform", "ModelTerms", "Partition", "Rule", "ShapEffect",
    "Snapshot", "fit_chain", "fit_partitions", "register_curve_fitter", "register_teacher",
]  # fmt: skip
