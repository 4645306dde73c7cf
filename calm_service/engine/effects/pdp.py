"""Partial dependence."""

from calm_service.engine.effects.effect import Effect
from calm_service.engine.effects.local import LocalEffects


class PDP(Effect):
    """Each row's centred ICE curve: the output as one feature runs over a grid of 30 points."""

    def _compute(self, feature: int) -> LocalEffects:
        return self._ice_curves(feature)
