"""The native curve fitter, and the search that chooses regions by the held-out loss."""

from calm_service.engine.boosting.booster import Booster
from calm_service.engine.boosting.masked import BoostFitter
from calm_service.engine.boosting.settings import BoostSettings, SearchLimits

__all__ = ["BoostFitter", "BoostSettings", "Booster", "SearchLimits"]
