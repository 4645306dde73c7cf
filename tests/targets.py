"""Calibrated models of counts, of many classes and of another model's logits, and their table."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from calm_service import CategoryCalibrator, Curve, FeatureTerms, Model, ModelTerms
from calm_service.calibration.category import fixed_calibrator
from calm_service.calibration.table import CalibrationTable
from calm_service.data.coding import encode
from tests.models import churn_model, churn_table

ANSWERS = ("A", "B", "C", "D")


def targets_table(rows=200, seed=0):
    """`churn_table`, with an offset, an exposure and a logit for each of `ANSWERS`."""
    rng = np.random.default_rng([seed, 1])
    return churn_table(rows, seed).assign(
        base=rng.normal(0, 0.2, rows).round(2),
        years=rng.uniform(0.1, 2, rows).round(2),
        **{answer: rng.normal(0, 2, rows).round(3) for answer in ANSWERS},
    )


def drawn_classes(logits, seed=0):
    """A class's index for each row, with the probabilities of the softmax."""
    return (logits + np.random.default_rng([seed, 2]).gumbel(size=np.shape(logits))).argmax(axis=-1)


def claims_model():
    churn = churn_model()
    terms = replace(churn.terms(), link="log")
    model = Model(terms, churn.schema, target="claims", offset="base", exposure="years")
    return model.fitted_on(encode(churn_table(), churn.schema))


def plans_model():
    """Five classes that share the regions of `churn_model`."""
    churn, rng = churn_model(), np.random.default_rng(0)

    def redrawn(term):
        curves = [Curve(c.x, rng.normal(size=len(c.y)), c.kind) for c in term.curves]
        if not term.leaves:
            return FeatureTerms.unsplit(term.feature, curves[0])
        return replace(term, curves=curves)

    each = [
        ModelTerms(0.0, "softmax", list(map(redrawn, churn.terms().features))) for _ in range(5)
    ]
    model = Model(each, churn.schema, classes=("none", "s", "m", "l", "xl"), target="size")
    return model.fitted_on(encode(churn_table(), churn.schema))


def outcomes(table):
    """The labels of each model, which is wrong about the segment "retail"."""
    is_retail = (table.segment == "retail").to_numpy()
    means = claims_model().predict(table) * np.where(is_retail, 1.6, 1)
    slopes = np.where(is_retail, 0.4, 1)[:, None]
    return {
        "claims": np.random.default_rng(0).poisson(means),
        "plans": drawn_classes(plans_model().decision_function(table) * slopes),
        "exams": drawn_classes(table[list(ANSWERS)].to_numpy() * slopes),
    }


@cache
def calibrated_models():
    X = targets_table(2000)
    y, claims, plans = outcomes(X), claims_model(), plans_model()
    factors = CategoryCalibrator("log")
    factors.fit(claims.decision_function(X), y["claims"], X.segment, exposure=X.years)
    sizes = CategoryCalibrator().fit(plans.decision_function(X), y["plans"], X.segment)
    four = CategoryCalibrator().fit(X[list(ANSWERS)], y["exams"], X.segment)
    two = CategoryCalibrator().fit(X[["A", "B"]], drawn_classes(X[["A", "B"]].to_numpy() / 2))
    alone = Model.of_logits(four, source="llama", classes=ANSWERS, columns=ANSWERS)
    return {
        "claims": claims.with_calibrator(factors, by="segment"),
        "plans": plans.with_calibrator(sizes, by="segment"),
        "exams": alone.with_calibrator(four, by="segment"),
        "yes_or_no": Model.of_logits(two, classes=("no", "yes"), columns="AB").with_calibrator(two),
    }


def probabilities_case(classes):
    """A calibrator alone, a table for it, and the rows of probabilities that it must refuse."""
    rng, names = np.random.default_rng(0), [f"z{k}" for k in range(classes)]
    shares, first = rng.dirichlet(np.full(classes, 3), 10), np.eye(classes)[0]
    refused = [*shares, *shares.astype(np.float32), *shares.round(6 if classes < 4 else 4)]
    taken = [*np.log(shares), *(shares - 1), *(shares * 0.99), first, first * 1e308 + 1e307]
    taken += [first * 2 - np.roll(first, 1), np.where(first, 1, -np.inf)]
    if classes == 2:
        taken += [[0.37, 0.63], np.float32([0.372, 0.628]), [77 / 256, 179 / 256]]
    else:
        refused += [[0.7, 0.2, 0.1] + [0] * (classes - 3), first + 1e-12 * (1 - first)]
    biases = rng.normal(size=(1, classes))
    calibrator = fixed_calibrator(CalibrationTable((), [0.5], biases, link="softmax"))
    model = Model.of_logits(calibrator, classes=names, columns=names).with_calibrator(calibrator)
    rows = np.array([*taken, *refused], np.float64)
    table = pa.table(dict(zip(names, rows.T, strict=True)))
    return model, table, list(range(len(taken), len(rows)))
