"""The log and softmax links, offsets and exposures."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calm_service import Curve, FeatureTerms, InputError, Model, ModelError, ModelTerms, _kernels
from tests.models import on, random_model_with_pairs, random_rows
from tests.reference import score_row

pytestmark = pytest.mark.filterwarnings("ignore::calm_service.errors.InputWarning")
STEP = [FeatureTerms.unsplit(0, Curve([0], [-1, 1]))]


def claims():
    model = Model(ModelTerms(0.5, "log", STEP), ["x"], offset="base", exposure="years")
    return Model.from_bytes(model.to_bytes())


def test_a_log_link_predicts_the_exposure_times_the_exponential():
    X = {"years": [2, 0.5, 0], "x": [-1, 1, 1], "base": [0, 0.25, 800]}
    scores = claims().score_batch(X, contributions=True)
    assert scores.score.tolist() == [-0.5, 1.75, 801.5]
    assert_allclose(scores.prediction, [2 * np.exp(-0.5), 0.5 * np.exp(1.75), 0], rtol=1e-15)
    assert_array_equal(claims().predict(X), scores.prediction)
    assert_array_equal(scores.contributions.sum(1) + claims().baseline + X["base"], scores.score)


def test_the_raw_score_needs_no_exposure():
    assert claims().input_names == ("x", "base", "years")
    assert claims().decision_function({"x": [1], "base": [1]}).tolist() == [2.5]
    with pytest.raises(InputError, match='no column "years"'):
        claims().predict({"x": [1], "base": [1]})


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("years", -1, 'needs a finite number that is not negative, but is "-1"'),
        ("years", None, "needs a number, but is missing"),
        ("base", np.inf, 'needs a finite number, but is "inf"'),
        ("base", "high", 'needs a number, but is "high"'),
    ],
)
def test_a_bad_offset_or_exposure_names_its_row(column, value, reason):
    X = {"x": [1, 1], "base": [0, 0], "years": [1, 1], column: [1, value]}
    with pytest.raises(InputError, match=f'^row 1: "{column}" {reason}$'):
        claims().predict(X)
    assert [(fault.row, fault.column) for fault in claims().bad_rows(X)] == [(1, column)]


@pytest.mark.parametrize("classes", [("a", "bb", "c"), (5, 3, 1, 7), (0.5, 1.0, 2.0)])
@pytest.mark.parametrize("seed", range(6))
def test_many_classes_give_the_references_bits_and_their_softmax(seed, classes):
    model = random_model_with_pairs(seed, classes)
    X = random_rows(model, 150, seed)
    rows = [[score_row(model.terms(c), row) for c in range(len(classes))] for row in X.tolist()]
    score, amounts = (np.array([[of[part] for of in row] for row in rows]) for part in (0, 1))
    weights = np.exp(score - score.max(1, keepdims=True))
    for backend in _kernels.available_backends():
        scores = on(model, backend).score_batch(X, term_values=True)
        assert_array_equal(scores.score, score)
        assert_array_equal(scores.term_values, amounts.transpose(0, 2, 1))
        assert_allclose(scores.probability, weights / weights.sum(1)[:, None], 1e-13, 1e-300)
        assert_array_equal(model.predict_proba(X), scores.probability)
        assert_array_equal(model.predict(X), np.take(classes, score.argmax(1)))


def without_slopes(terms):
    def stepped(curve):
        if curve.kind != "linear":
            return curve
        return Curve(curve.x, [*curve.y, 0.5], missing=curve.missing)

    features = [
        replace(term, curves=list(map(stepped, term.curves)), fallback=stepped(term.fallback))
        if term.leaves
        else FeatureTerms.unsplit(term.feature, stepped(term.fallback))
        for term in terms.features
    ]
    return replace(terms, features=features)


@pytest.mark.parametrize(("seed", "count"), [(0, 3), (2, 4), (3, 5), (4, 8), (5, 11)])
def test_classes_that_are_added_up_in_fours_give_the_references_bits(seed, count):
    """That is how a model with no sloping curve is scored, where only the sums are wanted."""
    sloping = random_model_with_pairs(seed, range(count))
    model = Model(list(map(without_slopes, sloping.definition.terms)), sloping.schema)
    X = random_rows(model, 67, seed)
    expected = [[score_row(model.terms(c), row)[0] for c in range(count)] for row in X.tolist()]
    probability = on(model, "scalar").score_batch(X, term_values=True).probability
    for backend in _kernels.available_backends():
        assert_array_equal(on(model, backend).decision_function(X[:1]), expected[:1])
        scores = model.score_batch(np.tile(X, (130, 1)))
        assert_array_equal(scores.score, expected * 130)
        assert_array_equal(scores.probability[-67:], probability)


def test_many_classes_do_not_depend_on_the_blocks():
    model = random_model_with_pairs(0, "abc")
    X, options = random_rows(model, 101), {"contributions": True, "reasons": 1}
    few, many = (model.score_batch(np.tile(X, (n, 1)), **options) for n in (1, 700))
    for name in ("prediction", "probability", "contributions"):
        assert_array_equal(getattr(many, name)[-101:], getattr(few, name))
    assert_array_equal(many.reasons.amount[-101:], few.reasons.amount)


@pytest.mark.parametrize(
    ("links", "fields", "message"),
    [
        (["identity"], {"exposure": "years"}, "an exposure needs the log link"),
        (["log"], {"classes": (0, 1)}, "log link cannot have 1 outputs and 2 classes"),
        (["logit"], {"classes": "abc"}, "logit link cannot have"),
        (["softmax"] * 3, {"classes": "ab"}, "3 outputs and 2 classes"),
        (["softmax"] * 3, {"offset": "base"}, "many classes cannot have an offset"),
        (["softmax", "softmax", "log"], {}, "must share their link"),
        (["log"], {"offset": "x"}, 'named "x"'),
    ],
)
def test_a_link_that_does_not_suit_the_model_is_refused(links, fields, message):
    with pytest.raises(ModelError, match=message):
        Model([ModelTerms(0, link, STEP) for link in links], ["x"], **fields)
