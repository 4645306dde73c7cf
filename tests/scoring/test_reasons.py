import numpy as np
import pytest
from numpy.testing import assert_array_equal

from calm_service import Curve, FeatureTerms, InputError, Model, ModelError, ModelTerms, _kernels
from tests.models import churn_model, churn_table, on, random_model_with_pairs, random_rows
from tests.reference import score_row

BACK_ENDS = _kernels.available_backends()


def constants(*amounts):
    terms = [FeatureTerms.unsplit(j, Curve.constant(a)) for j, a in enumerate(amounts)]
    return Model(ModelTerms(0, "identity", terms), "abcdefgh"[: len(amounts)])


def assert_ranked(reasons, amounts, regions, direction):
    keys = {"up": amounts, "down": -amounts, "either": abs(amounts)}[direction]
    order = np.argsort(-keys, axis=1, kind="stable")[:, : reasons.amount.shape[1]]
    pushes = np.take_along_axis(keys, order, 1) > 1e-12
    assert_array_equal(reasons.feature, np.where(pushes, order, -1))
    assert_array_equal(reasons.amount, np.where(pushes, np.take_along_axis(amounts, order, 1), 0))
    assert_array_equal(reasons.region, np.where(pushes, np.take_along_axis(regions, order, 1), -1))


@pytest.mark.parametrize("direction", ["up", "down", "either"])
@pytest.mark.parametrize("seed", range(12))
def test_reasons_are_the_largest_contributions_to_the_predicted_class(seed, direction):
    model = random_model_with_pairs(seed, classes=None if seed % 3 else (0, 1, 2))
    X = random_rows(model, 101, seed)
    scores = model.score_batch(X, contributions=True)
    amounts = scores.contributions
    if model.link == "softmax":
        amounts = amounts[np.arange(len(X)), :, scores.prediction]
    regions = np.array([score_row(model.terms(0), row)[2] for row in X.tolist()])
    for backend in BACK_ENDS:
        for k in {1, min(3, X.shape[1]), X.shape[1]}:
            ranked = on(model, backend).score_batch(
                X, contributions=k == 1, reasons=k, direction=direction
            )
            assert_ranked(ranked.reasons, amounts, regions, direction)
            assert k > 1 or np.array_equal(ranked.contributions, scores.contributions)


@pytest.mark.parametrize(
    ("direction", "order"),
    [("up", [2, 4, 0, 3]), ("down", [1, -1, -1, -1]), ("either", [1, 2, 4, 0])],
)
def test_ties_keep_the_features_order_and_no_reason_has_the_wrong_sign(direction, order):
    scores = constants(1, -2, 2, 1, 2).score_batch(np.zeros((1, 5)), reasons=4, direction=direction)
    assert scores.reasons.feature.tolist() == [order]


def test_rounding_error_is_no_reason():
    reasons = constants(1e-17, -3).score_batch(np.zeros((1, 2)), reasons=1).reasons
    assert (reasons.feature[0, 0], reasons.region[0, 0], reasons.amount[0, 0]) == (-1, -1, 0)


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 17, 40])
def test_reasons_of_many_features_are_ranked_across_blocks(k):
    rng = np.random.default_rng(k)
    curves = [Curve([-1, 0, 1], rng.integers(-9, 9, 4)) for _ in range(40)]
    terms = ModelTerms(0, "identity", [FeatureTerms.unsplit(*pair) for pair in enumerate(curves)])
    model, X = Model(terms, map(str, range(40))), rng.normal(size=(2100, 40))
    amounts = np.column_stack([curve(column) for curve, column in zip(curves, X.T, strict=True)])
    for backend in BACK_ENDS:
        reasons = on(model, backend).score_batch(X, reasons=k, direction="either").reasons
        assert_ranked(reasons, amounts, np.zeros(X.shape), "either")


def test_a_group_is_one_reason_with_its_features_sum():
    plain = constants(1, 1.5, 2, -0.25)
    model = Model.from_bytes(plain.with_reason_groups({"late": ["D", "b", "a"]}).to_bytes())
    scores = model.score_batch(np.zeros((1, 4)), contributions=True, reasons=2)
    assert model.reason_names == ("late", "c") and model.digest == plain.digest
    assert scores.reasons.feature.tolist() == [[0, 1]]
    assert scores.reasons.amount.tolist() == [[2.25, 2]]
    assert scores.reasons.region.tolist() == [[-1, 0]]
    assert scores.contributions.tolist() == [[1, 1.5, 2, -0.25]]
    with pytest.raises(InputError, match="from 0 to 2"):
        model.score_batch(np.zeros((1, 4)), reasons=3)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"g": ["a", "z"]}, 'group "g", there is no column "z"'),
        ({"g": ["a"], "h": ["a"]}, '"a" is in two reason groups, "g" and "h"'),
        ({"g": []}, 'group "g" needs'),
        ({"b": ["a"]}, 'two reasons would be named "b"'),
    ],
)
def test_groups_that_are_unclear_are_refused(groups, message):
    with pytest.raises(ModelError, match=message):
        constants(1, 2).with_reason_groups(groups)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": "down"}, "no reasons are asked for"),
        ({"reasons": 1, "direction": "left"}, 'not "left"'),
        ({"reasons": 5}, "from 0 to 4"),
        ({"reasons": -1}, "a count of features"),
        ({"reasons": 1.5}, "a count of features"),
    ],
)
def test_a_request_for_reasons_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        churn_model().score_batch(churn_table(), **options)
