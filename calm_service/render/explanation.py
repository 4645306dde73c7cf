"""One row's score as a ledger, from the baseline to the prediction."""

import math
from dataclasses import dataclass
from typing import Any

from calm_service.analysis.explanation import (
    Contribution,
    Explanation,
    GroupContribution,
    explain,
)
from calm_service.analysis.regions import with_rule
from calm_service.definition.terms import Link
from calm_service.render.captions import rate_unit, score_unit
from calm_service.render.document import Bar, Row, Section, as_text
from calm_service.render.factors import exponential, factor, term_amount
from calm_service.render.numbers import column_format, counted, number
from calm_service.scoring.predictor import Predictor


@dataclass(frozen=True)
class LedgerEntry:
    """An amount on the way from the baseline to the score. A reason group has `members`."""

    label: str
    amount: float
    rule: str = ""
    members: tuple["LedgerEntry", ...] = ()


def explanation_text(predictor: Predictor, x: Any, max_features: int | None) -> str:
    """Explain the one row `x`, with the reasons past `max_features` added up as one."""
    explanation = explain(predictor, x)
    form, entries = amount_format(explanation), ledger(explanation, max_features)
    largest = max(abs(entry.amount) for entry in entries) or 1.0
    link = explanation.definition.link
    rows: list[Row] = [[total(explanation.baseline, link, form), "", "baseline"]]
    for entry in entries:
        bar = Bar(entry.amount / largest, signed=True)
        rows.append(
            [term_amount(entry.amount, link, form), bar, with_rule(entry.label, entry.rule)]
        )
        # A member's amount stays out of the first column, so that the column adds up.
        for member in entry.members:
            amount = term_amount(member.amount, link, form)
            rows.append(["", "", f"  {amount}  {with_rule(member.label, member.rule)}"])
    if link == "log":
        steps = _factors_after_the_score(explanation)
    else:
        steps = [("= " + format(explanation.score, form), f"score ({unit(explanation)})")]
        steps += _probabilities(explanation)
    rows += [[value, "", words] for value, words in steps]
    return as_text([Section(headline(explanation), "><<", rows)])


def ledger(explanation: Explanation, limit: int | None) -> list[LedgerEntry]:
    """List the offset and the largest reasons, and then the other reasons as one."""
    reasons = explanation.reasons
    if limit is None or len(reasons) <= limit + 1:
        limit = len(reasons)
    entries = [_entry(reason) for reason in reasons[:limit]]
    if rest := reasons[limit:]:
        count = sum(len(r.members) if isinstance(r, GroupContribution) else 1 for r in rest)
        entries.append(
            LedgerEntry(counted(count, "more feature"), math.fsum(r.amount for r in rest))
        )
    if explanation.offset is not None:
        name = explanation.definition.inputs.offset
        entries.insert(0, LedgerEntry(f"{name} (the offset)", explanation.offset))
    return entries


def amount_format(explanation: Explanation) -> str:
    """Choose one format for the baseline and every amount."""
    amounts = (contribution.amount for contribution in explanation.contributions)
    return column_format([explanation.baseline, explanation.offset or 0.0, *amounts])


def total(score: float, link: Link, form: str) -> str:
    """Write a baseline or a score. Under the log link, that is the rate which it stands for."""
    return number(exponential(score)) if link == "log" else format(score, form)


def unit(explanation: Explanation) -> str:
    """Name what the `total` of the explained score is measured in."""
    if explanation.definition.link == "log":
        return rate_unit(explanation.definition)
    if explanation.definition.link == "softmax":
        return f"logit of class {explanation.prediction}"
    return score_unit(explanation.definition)


def headline(explanation: Explanation) -> str:
    """State the prediction."""
    definition, prediction = explanation.definition, explanation.prediction
    if definition.classes is None or explanation.probability is None:
        return f"Predicted {definition.target or 'value'}: {number(prediction)}"
    event = prediction if definition.link == "softmax" else definition.classes[1]
    return (
        f"Predicted {definition.target or 'class'}: {prediction}"
        f" (probability of {event}: {number(explanation.probability)})"
    )


def _entry(reason: Contribution | GroupContribution) -> LedgerEntry:
    if isinstance(reason, GroupContribution):
        return LedgerEntry(reason.name, reason.amount, members=tuple(map(_entry, reason.members)))
    return LedgerEntry(f"{reason.name} = {reason.value}", reason.amount, reason.rule)


def later_factors(explanation: Explanation) -> list[LedgerEntry]:
    """List the logarithms that lead on from the rate to the prediction, under the log link."""
    definition, steps = explanation.definition, []
    if explanation.exposure is not None:
        words = f"{definition.inputs.exposure} (the exposure)"
        amount = math.log(explanation.exposure) if explanation.exposure else -math.inf
        steps.append(LedgerEntry(words, amount))
    if explanation.uncalibrated and 0 < explanation.prediction < math.inf:
        words = "calibration" + (f" for {explanation.category}" if explanation.category else "")
        steps.append(
            LedgerEntry(words, math.log(explanation.prediction / explanation.uncalibrated))
        )
    return steps


def _factors_after_the_score(explanation: Explanation) -> list[tuple[str, str]]:
    """The exposure and the calibrator lead on from the rate to the prediction."""
    steps = [(factor(entry.amount), entry.label) for entry in later_factors(explanation)]
    if explanation.exposure is not None:
        steps[0] = f"×{number(explanation.exposure)}", steps[0][1]
    rate = "= " + number(exponential(explanation.score))
    rate_words = f"{unit(explanation)}, or exp(score {number(explanation.score)})"
    last = [("= " + number(explanation.prediction), "prediction")] if steps else []
    return [(rate, rate_words), *steps, *last]


def _probabilities(explanation: Explanation) -> list[tuple[str, str]]:
    """The link and the calibrator lead on from the score."""
    steps = []
    if explanation.uncalibrated is not None:
        steps.append((number(explanation.uncalibrated), "probability before calibration"))
    if explanation.probability is not None:
        after = "" if explanation.uncalibrated is None else " after calibration"
        after += f" for {explanation.category}" if explanation.category else ""
        steps.append((number(explanation.probability), f"probability{after}"))
    return steps
