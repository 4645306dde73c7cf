"""One row's score, as the baseline plus a contribution from each feature."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from calm_service.analysis.categories import row_categories
from calm_service.analysis.profile import ModelProfile
from calm_service.analysis.regions import rule_words
from calm_service.analysis.rows import named_columns, row_as_table
from calm_service.data.coding import encode
from calm_service.definition.definition import Definition
from calm_service.definition.schema import Feature
from calm_service.definition.wording import describe_level
from calm_service.errors import InputError
from calm_service.scoring.predictor import Predictor
from calm_service.scoring.scores import Options


@dataclass(frozen=True)
class Contribution:
    """One feature's part in a row's score.

    Attributes
    ----------
    name : str
        The feature's name.
    value : str
        The row's value in words, with a missing value or an unseen level marked.
    coded : float
        That value as curves take it.
    region : int
        The region of the feature that the row is in.
    rule : str
        That region's rule in words.
    amount : float
        The feature's Shapley value.
    """

    name: str
    value: str
    coded: float
    region: int
    rule: str
    amount: float


@dataclass(frozen=True)
class GroupContribution:
    """A reason group's part in a row's score, with its features largest first."""

    name: str
    members: list[Contribution]

    @property
    def amount(self) -> float:
        return math.fsum(member.amount for member in self.members)


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """How one row came by its prediction. With many classes, it is for one of them.

    Attributes
    ----------
    definition : Definition
        The model.
    output : int
        The output that is explained.
    baseline, score : float
        The start and the end. The contributions and the offset lead from one to the other.
    contributions : list of Contribution
        One for each feature, in the model's order.
    term_values : list of float
        What the row reads on each curve and in each pair's table.
    offset, exposure : float or None
        The row's values in those columns, where the model has them.
    prediction : object
        The value, or the class.
    probability : float or None
        That of the positive class or, with many classes, of the explained one.
    uncalibrated : float or None
        That probability, or else the prediction, before calibration, where there is a calibrator.
    category : str or None
        The row's category in words, where the calibrator has categories.
    """

    definition: Definition
    output: int
    baseline: float
    score: float
    contributions: list[Contribution]
    term_values: list[float]
    offset: float | None
    exposure: float | None
    prediction: Any
    probability: float | None
    uncalibrated: float | None
    category: str | None

    @property
    def reasons(self) -> list[Contribution | GroupContribution]:
        """Each reason group, and each feature that is in none, largest first."""
        alone = dict(enumerate(self.contributions))
        groups = [
            GroupContribution(
                group.name, sorted(map(alone.pop, group.features), key=_largest_first)
            )
            for group in self.definition.reason_groups
        ]
        return sorted([*alone.values(), *groups], key=_largest_first)


def explain(predictor: Predictor, x: Any, output: int | None = None) -> Explanation:
    """Score the one row `x`, which is a table, a dict, a Series or a sequence of values.

    With many classes, the predicted one is explained unless `output` is another's index.
    """
    definition, row = predictor.definition, named_columns(predictor, row_as_table(x))
    scores = predictor.score(row, Options(contributions=True, term_values=True))
    if len(scores) != 1:
        raise InputError(f"one row is needed, but there are {len(scores)}")
    prediction, outputs = scores.prediction.tolist()[0], len(definition.terms)
    if output is None:
        output = (definition.classes or ()).index(prediction) if outputs > 1 else 0

    def explained(values: Any) -> list[float]:
        return list(np.reshape(values, (-1, outputs))[:, output].tolist())

    categories, uncalibrated = row_categories(ModelProfile(predictor), row), None
    if predictor.calibrator is not None:
        raw = predictor.with_calibrator(None, None).score(row, Options())
        uncalibrated = explained(raw.prediction if raw.probability is None else raw.probability)[0]
    return Explanation(
        definition=definition,
        output=output,
        baseline=float(predictor.baseline[output]),
        score=explained(scores.score)[0],
        contributions=_contributions(definition, row, explained(scores.contributions)),
        term_values=explained(scores.term_values),
        offset=_number(row, definition.inputs.offset),
        exposure=_number(row, definition.inputs.exposure),
        prediction=prediction,
        probability=None if scores.probability is None else explained(scores.probability)[0],
        uncalibrated=uncalibrated,
        category=categories.names[categories.places[0]] if categories else None,
    )


def _contributions(
    definition: Definition, row: dict[str, Any], amounts: list[float]
) -> list[Contribution]:
    coded, contributions = encode(row, definition.schema), []
    present = set(np.flatnonzero(~np.isnan(coded[0])).tolist())
    for j, (feature, value) in enumerate(zip(definition.schema, coded[0].tolist(), strict=True)):
        words = _value_words(feature, value, row[feature.name][0])
        region = int(definition.terms[0].features[j].regions(coded)[0])
        rule = rule_words(definition, j, region, present)
        contributions.append(Contribution(feature.name, words, value, region, rule, amounts[j]))
    return contributions


def _value_words(feature: Feature, coded: float, cell: Any) -> str:
    if math.isnan(coded):
        return "(missing)"
    if feature.levels is None:
        return repr(coded).removesuffix(".0")
    if math.isinf(coded):
        return f"{cell.as_py() if isinstance(cell, pa.Scalar) else cell} (unseen)"
    return describe_level(feature.levels[feature.codes.tolist().index(coded)])


def _number(row: dict[str, Any], name: str | None) -> float | None:
    return None if name is None else float(encode(row, [Feature(name)])[0, 0])


def _largest_first(reason: Contribution | GroupContribution) -> float:
    return -abs(reason.amount)
