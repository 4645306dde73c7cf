import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calm_service import Curve, ModelError
from tests.export.cards import loans_model, loans_table
from tests.models import random_model_with_pairs, random_rows

MODEL, ROWS = loans_model(), loans_table()


def test_a_curve_is_replaced_in_one_region_or_in_all():
    curve, old = Curve([500], [1, 2]), MODEL.term_values(ROWS)
    one, every = MODEL.with_curve("Debt", curve, 2), MODEL.with_curve(3, curve)
    assert_array_equal(
        one.term_values(ROWS)[:, 3], np.where(ROWS.age >= 40, curve(ROWS.debt), old[:, 3])
    )
    assert_array_equal(every.term_values(ROWS), np.column_stack([old[:, :3], curve(ROWS.debt)]))
    assert (every.n_conditional_interactions, every.provenance.parent_digest) == (0, MODEL.digest)
    assert_allclose(every.importances(), every.with_baseline(ROWS).importances(), rtol=0.1)


def test_missing_and_special_values_keep_what_they_had_unless_the_curve_says():
    late = MODEL.with_curve("late", Curve([2], [0, 1])).terms().features[1]
    assert late.curves[0]([-9, np.nan, -8, 2]).tolist() == [0.5, 0.2, 0, 1]
    assert (late.curves[0].special, late.monotone) == ((-9,), 1)
    own = Curve([-9, np.nextafter(-9, 0), 2], [0, 7, 0, 1], missing=3)
    assert MODEL.with_curve("late", own).terms().features[1].curves[0] == own


def test_a_constraint_that_the_curve_breaks_is_dropped_with_a_warning():
    with pytest.warns(UserWarning, match='no longer only rises with "late"'):
        assert MODEL.with_curve("late", Curve([2], [1, 0])).terms().features[1].monotone == 0


def test_one_class_of_many_gets_the_curve():
    model = random_model_with_pairs(4, ("a", "b", "c"))
    X = random_rows(model)
    with pytest.raises(ModelError, match="give the class's index"):
        model.with_curve(0, Curve.constant(5))
    expected = model.score_batch(X, term_values=True).term_values.copy()
    expected[:, 0, 1] = 5
    changed = model.with_curve(0, Curve.constant(5), output=1)
    assert_array_equal(changed.score_batch(X, term_values=True).term_values, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("aeg", Curve.constant(0)), 'no feature "aeg"; it has "age"'),
        (("debt", Curve.constant(0), 3), 'region of "debt" is from -1 to 2'),
        (("age", [1, 2]), "expected a Curve"),
        (("plan", Curve([3], [1], "levels")), "no level with the code 3"),
        (("late", Curve([0, 5], [0, 1], "linear")), "special value -9"),
    ],
)
def test_a_curve_that_does_not_fit_is_refused(arguments, message):
    with pytest.raises(ModelError, match=message):
        MODEL.with_curve(*arguments)
