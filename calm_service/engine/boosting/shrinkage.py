"""Shrinking a model with regions toward the plain additive one, against the winner's curse.

A split is chosen because it fits the rows well, and some of that is luck. Cross-validation cannot
see this, since the held-out rows took part in the choice.
"""

from calm_service._kernels import boosting
from calm_service.engine.boosting.training import ScaledTarget

# What a split gains by luck, in units of the residual variance.
LUCK_PER_SPLIT = 8.0
# The plain model's share is at most this, so that regions always keep half of what they show.
MOST = 0.5
# A smaller share than this is not worth the bias that it brings to regions that are exactly right.
LEAST = 0.02


def plain_share(
    target: ScaledTarget, regional: boosting.Bags, plain: boosting.Bags, splits: int
) -> float:
    """The weight of `plain` in an average with `regional`: the share of the gain that is luck.

    The two must hold out the same rows.
    """
    gain = target.deviance(plain.held_out_losses()) - target.deviance(regional.held_out_losses())
    noise = regional.noise_where_changed(plain) * target.inflation(regional, plain)
    luck = LUCK_PER_SPLIT * splits * max(noise, target.least_noise)
    if not luck > LEAST * gain:
        return 0.0
    return luck / gain if luck < MOST * gain else MOST
