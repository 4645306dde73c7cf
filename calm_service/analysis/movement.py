"""How far a table's scores move from one model to another."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from calm_service.analysis.term_changes import SharedOutput, shared_outputs
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Schema
from calm_service.errors import InputError
from calm_service.scoring.predictor import Predictor
from calm_service.scoring.scores import Options, Scores


@dataclass(frozen=True)
class Move:
    """How one quantity moves over the rows.

    Attributes
    ----------
    mean, largest : float
        The mean and the largest move, new minus old.
    median, percentile_95 : float
        Quantiles of the moves' sizes.
    row : int
        The row of the largest move, counted from 1.
    """

    mean: float
    median: float
    percentile_95: float
    largest: float
    row: int

    @classmethod
    def between(cls, old: Floats, new: Floats, weights: Floats) -> "Move":
        """Measure the move from each old value to the new one."""
        moves = new - old
        sizes, shares = np.abs(moves), np.array([0.5, 0.95])
        if weights.min() == weights.max():
            median, high = np.quantile(sizes, shares).tolist()
        else:
            order = sizes.argsort()
            reached = weights[order].cumsum()
            median, high = sizes[order[reached.searchsorted(shares * reached[-1])]].tolist()
        at = int(np.argmax(np.where(weights > 0, sizes, -1)))
        return cls(
            float(np.average(moves, weights=weights)), median, high, float(moves[at]), at + 1
        )


@dataclass(frozen=True)
class Movement:
    """Two models' results for one table, compared.

    Attributes
    ----------
    rows : int
        The number of rows.
    moves : dict of str to Move
        The score, the prediction and the probability, each where the models can be compared on it.
    flips : dict of str to int, or None
        The number of rows that change class, under "OLD to NEW", if the classes are the same.
    features : dict of str to float
        The mean absolute move of each feature's contribution, if those can be compared.
    unseen : dict
        `Scores.unseen` of the "old" model and of the "new" one.
    """

    rows: int
    moves: dict[str, Move]
    flips: dict[str, int] | None
    features: dict[str, float]
    unseen: dict[str, dict[str, int]]


def shared_inputs(old: Predictor, new: Predictor) -> Schema:
    """Return both models' inputs. A column that either takes as text is text, which both read."""
    inputs = sorted([*old.inputs, *new.inputs], key=lambda feature: feature.kind == "text")
    return tuple({feature.name: feature for feature in inputs}.values())


def measure_movement(
    old: Predictor, new: Predictor, X: TableLike, weights: Floats | None = None
) -> Movement:
    """Score `X` with both models, and compare the results. Means and quantiles take `weights`."""
    try:
        before, after = (model.score(X, Options(contributions=True)) for model in (old, new))
    except InputError:  # A model's rules may be too deep for contributions. A bad row fails again.
        before, after = (model.score(X, Options()) for model in (old, new))
    if not len(after):
        raise InputError("there are no rows to compare the models on")
    weights = np.ones(len(after)) if weights is None else weights
    was, now = old.definition, new.definition
    outputs, features, flips = shared_outputs(was, now), {}, None
    moves: dict[str, Move] = {}
    if was.link == now.link and outputs:
        # A score is of one unit of exposure, so two units cannot be compared.
        if was.inputs.exposure == now.inputs.exposure:
            moves |= _moves("score", before.score, after.score, outputs, weights)
        olds = _contributions(old, before, [i for _, i, _ in outputs])
        news = _contributions(new, after, [j for _, _, j in outputs])
        for name in olds | news:
            sizes = np.abs(news.get(name, 0) - olds.get(name, 0))
            features[name] = float(np.average(sizes, axis=0, weights=weights).mean())
    if was.classes is None and now.classes is None and "log" in (was.link, now.link):
        moves["prediction"] = Move.between(before.prediction, after.prediction, weights)
    if before.probability is not None and after.probability is not None:
        # Where two classes have changed places, both probabilities are of the new positive one.
        is_swapped = len(was.terms) == 1 and was.classes == (now.classes or ())[::-1]
        earlier = 1 - before.probability if is_swapped else before.probability
        moves |= _moves("probability", earlier, after.probability, outputs, weights)
    if was.classes is not None and set(was.classes) == set(now.classes or ()):
        pairs = Counter(zip(before.prediction.tolist(), after.prediction.tolist(), strict=True))
        flips = {f"{a} to {b}": count for (a, b), count in pairs.most_common() if a != b}
    return Movement(len(after), moves, flips, features, {"old": before.unseen, "new": after.unseen})


def _moves(
    name: str, old: Floats, new: Floats, outputs: list[SharedOutput], weights: Floats
) -> dict[str, Move]:
    old, new = (values.reshape(len(values), -1) for values in (old, new))
    return {
        name if label is None else f"{name} of {label}": Move.between(old[:, i], new[:, j], weights)
        for label, i, j in outputs
    }


def _contributions(model: Predictor, scores: Scores, outputs: list[int]) -> dict[str, Any]:
    """Each feature's contributions have a column for each of `outputs`."""
    if scores.contributions is None:
        return {}
    amounts = np.atleast_3d(scores.contributions)
    return {f.name: amounts[:, j, outputs] for j, f in enumerate(model.definition.schema)}
