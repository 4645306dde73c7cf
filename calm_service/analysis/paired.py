"""Two models on the same rows: their losses, and who is swapped in and out at a cut-off."""

from dataclasses import dataclass, replace

import numpy as np

from calm_service.analysis.accuracy import concordance, row_deviances
from calm_service.analysis.approvals import Cutoff, weighted_shares
from calm_service.analysis.deviance import Deviance
from calm_service.analysis.drift import measure_drift
from calm_service.analysis.evaluation import Evaluation, ScoredRows, evaluate_scored
from calm_service.analysis.groups import Groups
from calm_service.analysis.intervals import Estimate, Statistic
from calm_service.analysis.outcomes import Outcomes
from calm_service.analysis.validation import Study
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.definition import Definition
from calm_service.errors import InputError, quoted
from calm_service.scoring.predictor import Predictor

SWAP_SETS = ("approved by both", "swapped in", "swapped out", "declined by both")


@dataclass(frozen=True)
class PairedMeasure:
    """One measure of both models. The `difference` is new minus old, with a paired interval."""

    old: float
    new: float
    difference: Estimate

    @classmethod
    def of(cls, old: Statistic, new: Statistic) -> "PairedMeasure":
        return cls(old.value, new.value, new.minus(old).estimate())


@dataclass(frozen=True)
class PairedLosses:
    """The `measures` on the labelled `rows`, the loss first. `deviance` names that loss.

    `in_sample` lists "old" or "new" where these are that model's own training rows.
    """

    rows: int
    left_out: dict[str, int]
    deviance: str
    measures: dict[str, PairedMeasure]
    in_sample: list[str]

    @property
    def better(self) -> str | None:
        """Whose loss is lower, "old" or "new", unless chance or its own rows favour it."""
        difference = next(iter(self.measures.values())).difference
        lower = "new" if difference.value < 0 else "old"
        return lower if difference.excludes(0) and lower not in self.in_sample else None


@dataclass(frozen=True)
class SwapSet:
    """The rows that both models approve, that only one does, or that neither does.

    Attributes
    ----------
    rows : int
    share : float
        Of the weight.
    actual : Estimate or None
        The mean outcome of those that have a label.
    row_numbers : list of int or None
        For the swapped rows, which they are, counted from 1.
    """

    rows: int
    share: float
    actual: Estimate | None
    row_numbers: list[int] | None


@dataclass(frozen=True)
class SegmentSwaps:
    """The shares of one group that each model approves, and that are swapped in and out."""

    name: str
    rows: int
    old: float
    new: float
    swapped_in: float
    swapped_out: float


@dataclass(frozen=True)
class Swaps:
    """The `SWAP_SETS` at a `cutoff`, and the swaps within the groups of each column of `by`."""

    cutoff: Cutoff
    sets: dict[str, SwapSet]
    by: dict[str, list[SegmentSwaps]]


@dataclass(frozen=True)
class HeadToHead:
    """`losses` need labels, and `swaps` a cut-off."""

    losses: PairedLosses | None
    swaps: Swaps | None


def predict_alike(old: Predictor, new: Predictor) -> bool:
    """Whether both models have the same classes, in any order, or both have none."""
    return set(old.definition.classes or ()) == set(new.definition.classes or ())


def compare_on(old: Predictor, new: Predictor, X: TableLike, study: Study) -> HeadToHead:
    """Judge both by the new model's classes, exposure and loss."""
    cutoff = Cutoff.given(study.cutoff, study.approve, new.definition)
    if study.y is None and cutoff is None:
        return HeadToHead(None, None)
    if not predict_alike(old, new):
        raise InputError(
            "the two models predict different things, so no label or cut-off suits both"
        )
    _check_same_terms(old.definition, new.definition, cutoff)
    scored = study.scored(new, X)
    earlier = _in_terms_of(scored, ScoredRows.of(old, X))
    evaluation = None if study.y is None else evaluate_scored(scored, study.y, study.label)
    swaps = None
    if cutoff:
        was, now = cutoff.approves(earlier), cutoff.approves(scored.predicted)
        by = {
            n: _of_groups(g, was, now, scored.weights)
            for n, g in study.groupings(X, scored).items()
        }
        swaps = Swaps(cutoff, _swap_sets(was, now, scored.weights, evaluation), by)
    if evaluation is None:
        return HeadToHead(None, swaps)
    in_sample = [
        side
        for side, model in (("old", old), ("new", new))
        if model.summary and measure_drift(model, X, scored.weights).is_in_sample
    ]
    return HeadToHead(_losses(evaluation, earlier[evaluation.labelled], in_sample), swaps)


def _check_same_terms(old: Definition, new: Definition, cutoff: Cutoff | None) -> None:
    if cutoff and old.classes and new.classes and old.classes != new.classes:
        raise InputError(
            f"the old model gives the probability of {quoted(old.classes[-1])} and the new one "
            f"that of {quoted(new.classes[-1])}, so one cut-off cannot suit both: refit with the "
            "same positive class"
        )
    are_named = old.target is not None and new.target is not None
    if are_named and old.target != new.target and old.inputs.exposure != new.inputs.exposure:
        raise InputError(
            f"the old model predicts {quoted(old.target)} and the new one {quoted(new.target)} "
            "with another exposure, so one may be a total and the other an average",
            column=new.target,
        )


def _in_terms_of(new: ScoredRows, old: ScoredRows) -> Floats:
    """The old predictions, for the new model's order of classes and unit of exposure."""
    had, has = old.predictor.definition.classes or (), new.predictor.definition.classes or ()
    if old.predicted.ndim == 2:
        return old.predicted[:, [had.index(label) for label in has]]
    if had != has:
        return 1 - old.predicted
    units = np.divide(
        old.exposure, new.exposure, np.ones(len(new.exposure)), where=new.exposure > 0
    )
    return old.predicted * units


def _losses(evaluation: Evaluation, earlier: Floats, in_sample: list[str]) -> PairedLosses:
    new = evaluation.outcomes()
    if new.deviance.power and earlier.min() <= 0:  # Only squared error takes such a prediction.
        new = replace(new, deviance=Deviance(0.0))
    old, is_classifier = replace(new, predicted=earlier), new.deviance.power is None

    def loss(outcomes: Outcomes) -> Statistic:
        losses = row_deviances(outcomes, outcomes.predicted) / (2 if is_classifier else 1)
        return Statistic.ratio(losses, outcomes.volume)

    measures = {"log loss" if is_classifier else "deviance": PairedMeasure.of(loss(old), loss(new))}
    if (was := concordance(old)) and (now := concordance(new)):
        auc = PairedMeasure.of(was, now)
        measures |= {"AUC": auc} if is_classifier else {}
        measures["Gini"] = PairedMeasure(2 * auc.old - 1, 2 * auc.new - 1, auc.difference.scaled(2))
    return PairedLosses(
        len(new.labels), evaluation.left_out, new.deviance.name, measures, in_sample
    )


def _swap_sets(
    was: Booleans, now: Booleans, weights: Floats, evaluation: Evaluation | None
) -> dict[str, SwapSet]:
    groups, sets = Groups(list(SWAP_SETS), np.add(2 * ~now, ~was, dtype=np.intp)), {}
    outcomes = evaluation and evaluation.outcomes().in_groups(groups.of_rows(evaluation.labelled))
    for place, (name, rows) in enumerate(zip(SWAP_SETS, groups.members(), strict=True)):
        outcome = outcomes[place] if outcomes else None
        share = float(weights[rows].sum() / weights.sum())
        numbers = (rows + 1).tolist() if name.startswith("swapped") else None
        sets[name] = SwapSet(len(rows), share, outcome.actual if outcome else None, numbers)
    return sets


def _of_groups(groups: Groups, was: Booleans, now: Booleans, weights: Floats) -> list[SegmentSwaps]:
    shares = (weighted_shares(groups, rows, weights) for rows in (was, now, now & ~was, was & ~now))
    sizes = np.bincount(groups.places, minlength=len(groups.names)).tolist()
    return [
        SegmentSwaps(name, size, *(share.value for share in four))
        for name, size, *four in zip(groups.names, sizes, *shares, strict=True)
        if not np.isnan(four[0].value)
    ]
