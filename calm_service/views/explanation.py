"""One row's score, term by term."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from calm_service.views.card import ModelCard, with_rule
from calm_service.views.document import Bar, Row, Section
from calm_service.views.numbers import column_format, counted, number


@dataclass(frozen=True)
class Term:
    """What one feature added. `coded` is its value as curves take it, and `value` as typed."""

    name: str
    value: str
    coded: float
    region: int
    rule: str
    amount: float


@dataclass(frozen=True)
class Explanation:
    """`terms` are in the model's order. The last two are set only where there is a calibrator."""

    card: ModelCard
    terms: Sequence[Term]
    score: float
    prediction: Any
    probability: float | None
    uncalibrated: float | None
    category: str | None

    def largest(self, limit: int | None) -> list[tuple[str, str, float]]:
        """(label, rule, amount) of the largest terms, and then of all the rest as one."""
        ranked = sorted(self.terms, key=lambda term: -abs(term.amount))
        if limit is None or len(ranked) <= limit + 1:
            limit = len(ranked)
        lines = [(f"{t.name} = {t.value}", t.rule, t.amount) for t in ranked[:limit]]
        if rest := ranked[limit:]:
            lines.append(
                (counted(len(rest), "more feature"), "", math.fsum(t.amount for t in rest))
            )
        return lines

    @property
    def amount_format(self) -> str:
        return column_format([self.card.terms.intercept, *(term.amount for term in self.terms)])

    @property
    def headline(self) -> str:
        card = self.card
        if card.classes is None or self.probability is None:
            return f"Predicted {card.target or 'value'}: {number(self.score)}"
        return (
            f"Predicted {card.target or 'class'}: {self.prediction}"
            f" (probability of {card.classes[1]}: {number(self.probability)})"
        )


def explanation_section(explanation: Explanation, max_features: int | None = None) -> Section:
    card, form = explanation.card, explanation.amount_format
    lines = explanation.largest(max_features)
    largest = max((abs(amount) for *_, amount in lines), default=0.0) or 1.0
    rows: list[Row] = [[format(card.terms.intercept, form), "", "intercept"]]
    for label, rule, amount in lines:
        bar = Bar(amount / largest, signed=True)
        rows.append([format(amount, "+" + form), bar, with_rule(label, rule)])
    rows.append(["= " + format(explanation.score, form), "", f"score ({card.unit})"])
    if explanation.uncalibrated is not None:
        rows.append([number(explanation.uncalibrated), "", "probability before calibration"])
    if explanation.probability is not None:
        after = " after calibration" if card.calibrator else ""
        after += f" for {explanation.category}" if explanation.category else ""
        rows.append([number(explanation.probability), "", f"probability{after}"])
    return Section(explanation.headline, "><<", rows)
