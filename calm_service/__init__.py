"""Fit, calibrate and score conditionally additive local models.

Public are the names in `__all__` here, in `calm_service.engine`, and in
`calm_service.offline.spark` and `.ray`. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from calm_service.errors import CalmError as CalmError

# Each name is imported on first use, so that a program pays only for what it touches.
_HOMES = {
    "errors": ("CalmError", "InputError", "InputWarning", "MissingExtraError", "ModelError"),
    "model.curve": ("Curve",),
    "model.rules": ("Interval", "Leaf", "LevelSet", "Partition", "Rule"),
    "model.schema": ("Feature",),
    "model.terms": ("FeatureTerms", "ModelTerms"),
    "calibration.anchor": ("AnchorCalibrator",),
    "calibration.category": ("CategoryCalibrator",),
    "calibration.streaming": ("StreamingCalibrator",),
    "scoring.model": ("Model", "load"),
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
    "offline.files": ("score_files",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("calm-service")
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
