"""Fitting the bands' values: Newton steps on one term at a time, with a ridge penalty."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.terms import Link
from calm_service.editing.banding import BandedTerm

_SWEEPS = 40
# The fit stops once a sweep gains less than this share of the first sweep's gain.
_SETTLED = 1e-4


@dataclass(frozen=True)
class BandLoss:
    """A loss on scores that are by output and row. `power` is the Tweedie power of a log link.

    Under that link the targets are rates, and the weights include the exposure.
    """

    link: Link
    power: float = 1.0

    def means(self, scores: Floats) -> Floats:
        """What the scores predict."""
        if self.link == "softmax":
            return np.asarray(np.exp(scores - np.logaddexp.reduce(scores, axis=0)))
        return self._mean(scores)

    def slopes(self, score: Floats, target: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Each row's negative gradient and its curvature. Of a class, `score` is the log-odds."""
        if self.link == "identity":
            return weights * (target - score), weights
        mean = self._mean(score)
        if self.link == "log":
            scaled = weights if self.power == 1 else weights * mean ** (1 - self.power)
            return scaled * (target - mean), scaled * mean
        return weights * (target - mean), weights * np.maximum(mean * (1 - mean), 1e-9)

    def _mean(self, score: Floats) -> Floats:
        if self.link == "identity":
            return score
        if self.link == "log":
            return np.asarray(np.exp(score.clip(-300, 300)))
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * score))


class BandFit:
    """The terms' values and the intercepts, which `refit` changes in place."""

    def __init__(
        self, terms: Sequence[BandedTerm], intercepts: Floats, offset: Floats, loss: BandLoss
    ) -> None:
        self.intercepts, self._terms, self._loss = intercepts, terms, loss
        self._scores = intercepts[:, None] + offset
        for term in terms:
            self._scores += term.values[:, term.cells]

    def refit(self, targets: Floats, weights: Floats, prior_rows: float) -> None:
        """Move towards the `targets`, which are by output and row.

        Each value is held to where it began as if by `prior_rows` rows, or by fewer where the
        targets show that its term is off by more than chance would make it.
        """
        outputs = range(len(self._scores))
        priors = [term.values.copy() for term in self._terms]
        ridges: dict[int, list[float]] = {}
        gains = []
        for _ in range(_SWEEPS):
            gains.append(0.0)
            for output in outputs:
                rivals = self._rivals(output)
                score, target = self._scores[output] - rivals, targets[output]
                gains[-1] += self._move_intercept(output, score, target, weights)
                if output not in ridges:
                    slopes = self._loss.slopes(score, target, weights)
                    ridges[output] = [_ridge(t, *slopes, weights, prior_rows) for t in self._terms]
                for term, prior, ridge in zip(self._terms, priors, ridges[output], strict=True):
                    values = term.values[output]
                    pull, firmness = _by_band(term, *self._loss.slopes(score, target, weights))
                    pull, firmness = pull + ridge * (prior[output] - values), firmness + ridge
                    step = self._bounded(pull / firmness) * term.free[output]
                    moved = term.constrain(output, values + step, firmness)
                    gains[-1] += float(((moved - values) ** 2 * firmness).sum())
                    score += (moved - values)[term.cells]
                    term.values[output] = moved
                self._scores[output] = score + rivals
            if gains[-1] <= _SETTLED * gains[0]:
                break
        if self._loss.link == "log" and (total := (targets * weights).sum()) > 0:
            # As after a fit, the predictions add up to the targets, whatever the power.
            shift = np.log(total / (self._loss.means(self._scores) * weights).sum())
            self.intercepts += shift
            self._scores += shift

    def _rivals(self, output: int) -> Floats | float:
        """What a class's score is measured against. With the others held, its loss is a logit's."""
        if self._loss.link != "softmax":
            return 0.0
        return np.asarray(np.logaddexp.reduce(np.delete(self._scores, output, axis=0), axis=0))

    def _move_intercept(self, output: int, score: Floats, target: Floats, weights: Floats) -> float:
        pull, firmness = (part.sum() for part in self._loss.slopes(score, target, weights))
        step = float(self._bounded(pull / firmness))
        self.intercepts[output] += step
        score += step
        return step**2 * float(firmness)

    def _bounded(self, step: Floats) -> Floats:
        """A Newton step overshoots where the loss is far from a parabola."""
        return step if self._loss.link == "identity" else np.clip(step, -1.0, 1.0)


def _by_band(term: BandedTerm, gradient: Floats, curvature: Floats) -> tuple[Floats, Floats]:
    size = term.values.shape[1]
    pull, firmness = (np.bincount(term.cells, part, size) for part in (gradient, curvature))
    return np.asarray(pull, np.float64), np.asarray(firmness, np.float64)


def _ridge(
    term: BandedTerm, gradient: Floats, curvature: Floats, weights: Floats, prior_rows: float
) -> float:
    """The penalty of an empirical Bayes prior, whose variance is estimated by moments."""
    pull, firmness = _by_band(term, gradient, curvature)
    seen, total = firmness > 0, firmness.sum()
    noise = (gradient**2).sum() / total
    variance = (pull[seen] ** 2 / firmness[seen] - noise).sum() / total
    of_a_row = total / np.count_nonzero(weights)
    return float(
        np.clip(noise / variance if variance > 0 else np.inf, of_a_row, prior_rows * of_a_row)
    )
