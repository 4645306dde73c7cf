"""The default region search and curve fitter, which both boost on histograms."""

from calm_service.engine.boosting.booster import Booster
from calm_service.engine.boosting.settings import BoostSettings, SearchLimits
from calm_service.engine.boosting.steps import BoostedCurves, LossSearch

__all__ = ["BoostSettings", "BoostedCurves", "Booster", "LossSearch", "SearchLimits"]
