"""Partial pooling of a slope and any number of biases, by the Laplace approximation.

A correction is a change of slope followed by the biases, so zero is no change. Each category's is
normal about a common one, whose biases are normal about zero. Nobody knows the spreads of those
normal distributions, so the corrections are averaged over the posterior of a grid of them.
"""

from itertools import product
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Booleans, Floats

# The standard deviations that are weighed, for a slope on standardised logits and for a bias.
_TYPICAL_SPREADS = (0.0, 0.03, 0.06, 0.1, 0.15, 0.22, 0.32, 0.46, 0.68, 1.0, 1.5)
_COMMON_SPREADS = (0.0, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.3, 2.5, 10.0)
# The prior odds that a spread is zero. They keep a few unlucky labels from doing harm.
_TYPICAL_ODDS, _COMMON_ODDS = 7.0, 3.0
_SLOPES = 31
# The prior odds of the categories' lying about no change, and not about the pooled correction.
_ODDS_OF_NO_COMMON_CHANGE = 0.1
# A category far from the rest has these variances, and odds of 1 to this many more than there are
# categories. So it is not held back by the others, and does not loosen them.
_EXCEPTION_VARIANCES, _EXCEPTION_RARITY = (2.25, 4.0), 20
# A category's likelihood is taken as quadratic about its mode under these, unless that promises
# so many nats more than there are to gain.
_EXPANSION_VARIANCES, _FALSE_PROMISE = (0.1, 0.1), 1.0
# The variances under which the common slope is first sought, and one that holds it in place.
_LOOSE_VARIANCES, _FIXED = (9.0, 4.0), 1e-20
_NEWTON_STEPS, _WIDEST_START = 60, 5.0
_NEGLIGIBLE = 1e-9

Variances = tuple[float, float]
"""Of the slope, and of each bias."""


class ClassPrior(NamedTuple):
    """What is believed of the slope and the biases of many classes."""

    scale: float
    """The slope that is no change, on standardised logits."""
    parts: tuple[tuple[float, float, float], ...]
    """The common slope's logarithm has these shares, means and spreads. The rest is no change."""
    doubt: float
    """What the prior odds that the biases need no change are multiplied by."""


class Quadratics(NamedTuple):
    """Each group's log-likelihood, to second order about its row of `at`."""

    at: Floats
    value: Floats
    gradient: Floats
    curvature: Floats
    """Minus the second derivatives."""

    def about(self, at: Floats) -> "Quadratics":
        """The same functions, about other corrections."""
        drop = np.einsum("gij,gj->gi", self.curvature, at - self.at)
        value = self.value + ((self.gradient - drop / 2) * (at - self.at)).sum(axis=1)
        return Quadratics(at, value, self.gradient - drop, self.curvature)


class Likelihood(Protocol):
    """How well corrections explain the labels of some groups of rows."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of groups, and the length of a correction."""

    def expand(self, at: Floats) -> Quadratics:
        """Each group's log-likelihood about its own correction."""

    def pooled(self) -> Self:
        """The same rows as one group."""


def fit_corrections(likelihood: Likelihood, prior: ClassPrior | None) -> Floats:
    """A correction for each group, then one for all pooled. Without `prior`, only of the biases."""
    groups, length = likelihood.shape
    unchanged = np.zeros(length)
    pooled, cost = _common(likelihood.pooled(), prior)
    if groups == 1:
        return np.array([pooled, pooled])
    near = _fit(likelihood, pooled, _EXPANSION_VARIANCES)
    far = _fit(likelihood, pooled, _EXCEPTION_VARIANCES)
    _overwrite(near, far, near.about(far.at).value > far.value + _FALSE_PROMISE)
    exceptional = _Marginal(far, pooled).evidence(_EXCEPTION_VARIANCES)
    exceptional -= np.log(groups + _EXCEPTION_RARITY)

    # One exception drags the pooled correction along, so no change is a candidate centre too.
    candidates, evidences = [], []
    slopes = _weighed(_TYPICAL_SPREADS, _TYPICAL_ODDS) if prior else [(0.0, 0.0)]
    biases = _weighed(_TYPICAL_SPREADS, _TYPICAL_ODDS * (prior.doubt if prior else 1))
    for centre, log_prior in ((pooled, -cost), (unchanged, np.log(_ODDS_OF_NO_COMMON_CHANGE))):
        marginal = _Marginal(near, centre)
        for (of_slope, slope_odds), (of_bias, bias_odds) in product(slopes, biases):
            either = np.logaddexp(marginal.evidence((of_slope, of_bias)), exceptional)
            candidates.append((marginal, (of_slope, of_bias)))
            evidences.append(either.sum() + log_prior + slope_odds + bias_odds)
    corrections = np.zeros(likelihood.shape)
    for (marginal, variances), chance in zip(candidates, _chances(evidences), strict=True):
        if chance > _NEGLIGIBLE:
            evidence = marginal.evidence(variances)
            typical = np.exp(evidence - np.logaddexp(evidence, exceptional))[:, None]
            corrections += chance * (typical * marginal.mode(variances) + (1 - typical) * far.at)
    return np.vstack([corrections, pooled])


def by_category(corrections: Floats, codes: NDArray[np.uint32], size: int) -> Floats:
    """The `size` rows of a table, from the `corrections` of the groups that have these `codes`.

    A category with no group takes the pooled correction. So do rows with no category, although
    they count in the fit.
    """
    rows = np.tile(corrections[-1], (size, 1))
    rows[codes[codes > 0] - 1] = corrections[:-1][codes > 0]
    return rows


def _common(likelihood: Likelihood, prior: ClassPrior | None) -> tuple[Floats, float]:
    """The one group's correction, and what it costs to have chosen it, as a log Occam factor."""
    change, cost = _common_slope(likelihood, prior) if prior else (0.0, 0.0)
    correction, evidence = _common_biases(likelihood, change, prior)
    return correction, cost + float(likelihood.expand(correction[None]).value[0]) - evidence


def _common_slope(likelihood: Likelihood, prior: ClassPrior) -> tuple[float, float]:
    """The change of slope that has the least expected log loss, and its log Occam factor.

    It is the one whose gradient is the posterior's mean gradient. That is below the mean slope,
    since to be too sure costs more than to be too cautious.
    """
    # Newton's method starts where the logits are not saturated, however wide their scale.
    start = np.zeros(likelihood.shape[1])
    start[0] = min(_WIDEST_START - prior.scale, 0)
    loose = _fit(likelihood, start, _LOOSE_VARIANCES)
    changes, log_priors = _slopes(loose, prior)
    # Free biases explain a few errors away, so they are shrunk before the slope is weighed.
    biases = _common_biases(likelihood, loose.at[0, 0], prior)[0][1:]
    change = _fit(likelihood, np.append(start[0], biases), (_LOOSE_VARIANCES[0], _FIXED)).at[0, 0]
    biases = _common_biases(likelihood, change, prior)[0][1:]
    # Only many labels make the likelihood quadratic over all the slopes that are plausible.
    expand = loose.about if np.ptp(changes[:-1]) < prior.scale / 10 else likelihood.expand
    each = (expand(np.array([[change, *biases]])) for change in changes)
    values, gradients = np.transpose([(own.value[0], own.gradient[0, 0]) for own in each])
    evidences, order = values + log_priors, np.argsort(gradients)
    if np.ptp(gradients) < _NEGLIGIBLE:
        return 0.0, 0.0
    mean = _chances(evidences) @ gradients
    best, value = (np.interp(mean, gradients[order], of[order]) for of in (changes, values))
    return float(best), float(value - np.logaddexp.reduce(evidences))


def _slopes(loose: Quadratics, prior: ClassPrior) -> tuple[Floats, Floats]:
    """The changes of slope that are worth weighing, and the logs of their prior probabilities."""
    scale = prior.scale
    precision = 1 / np.array([_LOOSE_VARIANCES[0], *[_LOOSE_VARIANCES[1]] * (loose.at.size - 1)])
    error = np.sqrt(np.linalg.inv(loose.curvature[0] + np.diag(precision))[0, 0])
    centre = max(scale + loose.at[0, 0], error)
    steps, step = np.linspace(-1, 1, _SLOPES, retstep=True)
    reach = min(6 * error / centre, 3)
    logs = np.log(centre / scale) + reach * steps
    shares, means, spreads = np.transpose(prior.parts)
    densities = np.log(shares / spreads) - ((logs[:, None] - means) / spreads) ** 2 / 2
    log_priors = np.logaddexp.reduce(densities, axis=1) + np.log(reach * step / np.sqrt(2 * np.pi))
    return np.append(scale * np.expm1(logs), 0), np.append(log_priors, np.log(1 - shares.sum()))


def _common_biases(
    likelihood: Likelihood, change: float, prior: ClassPrior | None
) -> tuple[Floats, float]:
    """The one group's correction with that `change` of slope, and the log of its evidence.

    Each spread gets a fit of its own, since a bias that is far off has no quadratic likelihood.
    """
    mean = np.append(change, np.zeros(likelihood.shape[1] - 1))
    near, modes, evidences = likelihood.expand(np.array([mean])), [], []
    for variance, log_odds in _weighed(
        _COMMON_SPREADS, _COMMON_ODDS * (prior.doubt if prior else 1)
    ):
        if variance:
            near = _fit(likelihood, mean, (_FIXED, variance), near)
        modes.append(near.at[0].copy())
        evidences.append(_Marginal(near, mean).evidence((0.0, variance))[0] + log_odds)
    return _chances(evidences) @ np.array(modes), float(np.logaddexp.reduce(evidences))


def _weighed(spreads: tuple[float, ...], odds_of_none: float) -> list[tuple[float, float]]:
    """Each spread's variance, with the log of its prior probability."""
    odds = np.array([odds_of_none * (len(spreads) - 1), *[1.0] * (len(spreads) - 1)])
    return list(zip(np.square(spreads).tolist(), np.log(odds / odds.sum()).tolist(), strict=True))


def _chances(evidences: list[float] | Floats) -> Floats:
    odds = np.exp(np.subtract(evidences, np.max(evidences)))
    return np.asarray(odds / odds.sum())


def _fit(
    likelihood: Likelihood, mean: Floats, variances: Variances, start: Quadratics | None = None
) -> Quadratics:
    """Each group's likelihood about its mode under a normal prior, by Newton's method.

    A `start` is changed in place.
    """
    groups, length = likelihood.shape
    precision = 1 / np.array([variances[0], *[variances[1]] * (length - 1)])

    def posterior(of: Quadratics) -> Floats:
        return np.asarray(of.value - (of.at - mean) ** 2 @ precision / 2)

    best, fraction = start or likelihood.expand(np.tile(mean, (groups, 1))), np.ones(groups)
    for _ in range(_NEWTON_STEPS):
        gradient = best.gradient - (best.at - mean) * precision
        step = np.linalg.solve(best.curvature + np.diag(precision), gradient[:, :, None])[:, :, 0]
        step *= fraction[:, None]
        if np.abs(step).max() < 1e-4:
            break
        trial = likelihood.expand(best.at + step)
        is_better = posterior(trial) >= posterior(best)
        _overwrite(best, trial, is_better)
        fraction = np.where(is_better, 1.0, fraction / 4)
    return best


def _overwrite(kept: Quadratics, others: Quadratics, groups: Booleans) -> None:
    for ours, theirs in zip(kept, others, strict=True):
        ours[groups] = theirs[groups]


class _Marginal:
    """Quadratic likelihoods under normal priors about `mean`.

    All biases have one variance, so along the eigenvectors of their curvature they are independent
    given the slope. A prior then costs a pass over the biases, and no matrix is inverted.
    """

    def __init__(self, quadratics: Quadratics, mean: Floats) -> None:
        self._mean, self._value, gradient, curvature = quadratics.about(mean[None])
        eigenvalues, self._axes = np.linalg.eigh(curvature[:, 1:, 1:])
        self._by_biases = eigenvalues.clip(0)
        self._by_slope, self._slope_gradient = curvature[:, 0, 0], gradient[:, 0]
        self._by_both, self._bias_gradient = (
            np.einsum("gij,gi->gj", self._axes, part[:, 1:]) for part in (curvature[:, 0], gradient)
        )

    def evidence(self, variances: Variances) -> Floats:
        """The log of each group's likelihood, averaged over the prior."""
        left, curvature, gradient, slope = self._solved(variances)
        gain = (left * self._bias_gradient**2 - np.log1p(variances[1] * self._by_biases)).sum(1)
        gain += gradient * slope - np.log1p(variances[0] * curvature)
        return np.asarray(self._value + gain / 2)

    def mode(self, variances: Variances) -> Floats:
        """Each group's most probable correction."""
        left, _, _, slope = self._solved(variances)
        biases = left * (self._bias_gradient - self._by_both * slope[:, None])
        return self._mean + np.column_stack([slope, np.einsum("gij,gj->gi", self._axes, biases)])

    def _solved(self, variances: Variances) -> tuple[Floats, Floats, Floats, Floats]:
        """The biases' posterior variances, then the slope's curvature, gradient and mode."""
        left = variances[1] / (1 + variances[1] * self._by_biases)
        curvature = (self._by_slope - (left * self._by_both**2).sum(axis=1)).clip(0)
        gradient = self._slope_gradient - (left * self._by_both * self._bias_gradient).sum(axis=1)
        return left, curvature, gradient, variances[0] * gradient / (1 + variances[0] * curvature)
