"""Fit, calibrate and score conditionally additive local models.

Public are the names in `__all__` here, in `calm_service.engine`, and in
`calm_service.offline.spark` and `.ray`. Every other module is internal.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from calm_service.calibration.anchor import AnchorCalibrator as AnchorCalibrator
    from calm_service.calibration.category import CategoryCalibrator as CategoryCalibrator
    from calm_service.calibration.streaming import StreamingCalibrator as StreamingCalibrator
    from calm_service.client import AsyncClient as AsyncClient
    from calm_service.client import Client as Client
    from calm_service.client import RemoteError as RemoteError
    from calm_service.definition.curve import Curve as Curve
    from calm_service.definition.provenance import Provenance as Provenance
    from calm_service.definition.rules import Interval as Interval
    from calm_service.definition.rules import Leaf as Leaf
    from calm_service.definition.rules import LevelSet as LevelSet
    from calm_service.definition.rules import Partition as Partition
    from calm_service.definition.rules import Rule as Rule
    from calm_service.definition.schema import Feature as Feature
    from calm_service.definition.summary import FeatureSummary as FeatureSummary
    from calm_service.definition.summary import Summary as Summary
    from calm_service.definition.terms import FeatureTerms as FeatureTerms
    from calm_service.definition.terms import ModelTerms as ModelTerms
    from calm_service.definition.terms import PairTerm as PairTerm
    from calm_service.engine import AdditiveTerms as AdditiveTerms
    from calm_service.engine import CALMClassifier as CALMClassifier
    from calm_service.engine import CALMRegressor as CALMRegressor
    from calm_service.engine import ExecutableCALM as ExecutableCALM
    from calm_service.engine import FitterContext as FitterContext
    from calm_service.engine import MaskedFitter as MaskedFitter
    from calm_service.engine import MaskedTransform as MaskedTransform
    from calm_service.engine import fit_chain as fit_chain
    from calm_service.engine import fit_partitions as fit_partitions
    from calm_service.engine import register_curve_fitter as register_curve_fitter
    from calm_service.engine import register_teacher as register_teacher
    from calm_service.errors import CalmError as CalmError
    from calm_service.errors import InputError as InputError
    from calm_service.errors import InputWarning as InputWarning
    from calm_service.errors import MissingExtraError as MissingExtraError
    from calm_service.errors import ModelError as ModelError
    from calm_service.importers import import_model as import_model
    from calm_service.model import Model as Model
    from calm_service.model import load as load
    from calm_service.offline.files import score_files as score_files
    from calm_service.offline.summary import JobSummary as JobSummary
    from calm_service.protocol.description import ModelInfo as ModelInfo
    from calm_service.protocol.description import ModelStatus as ModelStatus
    from calm_service.protocol.description import WorkerInfo as WorkerInfo
    from calm_service.protocol.drift import VersionDrift as VersionDrift
    from calm_service.protocol.feedback import CalibrationState as CalibrationState
    from calm_service.protocol.feedback import CategoryState as CategoryState
    from calm_service.protocol.feedback import FeedbackReceipt as FeedbackReceipt
    from calm_service.protocol.feedback import HeldFeedback as HeldFeedback
    from calm_service.protocol.limits import WorkerLimits as WorkerLimits
    from calm_service.scoring.scores import Reasons as Reasons
    from calm_service.scoring.scores import Scores as Scores

# Each name is imported on first use, so that a program pays only for what it touches.
_HOMES = {
    "errors": ("CalmError", "InputError", "InputWarning", "MissingExtraError", "ModelError"),
    "definition.curve": ("Curve",),
    "definition.rules": ("Interval", "Leaf", "LevelSet", "Partition", "Rule"),
    "definition.schema": ("Feature",),
    "definition.terms": ("FeatureTerms", "ModelTerms", "PairTerm"),
    "definition.provenance": ("Provenance",),
    "calibration.anchor": ("AnchorCalibrator",),
    "calibration.category": ("CategoryCalibrator",),
    "calibration.streaming": ("StreamingCalibrator",),
    "model": ("Model", "load"),
    "scoring.scores": ("Reasons", "Scores"),
    "engine": (
        "AdditiveTerms",
        "CALMClassifier",
        "CALMRegressor",
        "ExecutableCALM",
        "FitterContext",
        "MaskedFitter",
        "MaskedTransform",
        "fit_chain",
        "fit_partitions",
        "register_curve_fitter",
        "register_teacher",
    ),
    "importers": ("import_model",),
    "client": ("AsyncClient", "Client", "RemoteError"),
    "definition.summary": ("FeatureSummary", "Summary"),
    "protocol.description": ("ModelInfo", "ModelStatus", "WorkerInfo"),
    "protocol.drift": ("VersionDrift",),
    "protocol.limits": ("WorkerLimits",),
    "protocol.feedback": ("CalibrationState", "CategoryState", "FeedbackReceipt", "HeldFeedback"),
    "offline.summary": ("JobSummary",),
    "offline.files": ("score_files",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

__all__ = sorted(_HOME_OF)
__version__: str


def _look_up(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("calm-service")
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    # `help` looks up every name here, and would stop at one whose extra is missing.
    can_fit = all(map(find_spec, ("sklearn", "pandas")))
    return [name for name in __all__ if can_fit or _HOME_OF[name] != "engine"]


# A type checker that saw it would take any misspelt name for an export.
if not TYPE_CHECKING:
    __getattr__ = _look_up
