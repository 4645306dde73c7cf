from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from calm_service import Curve, FeatureTerms, Interval, Model, ModelTerms, Rule
from calm_service.definition.summary import typical_rows
from tests.models import rides_model


def edges_of(values):
    model = Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, Curve.constant(0))]), ["x"])
    summary = model.fitted_on(np.array(values, float)[:, None]).summary.features[0]
    assert summary.histogram.sum() == pytest.approx(1)
    return summary.edges


@pytest.mark.parametrize("rows", [10, 40, 5000])
def test_a_histogram_keeps_no_rows_value(rows):
    salaries = np.random.default_rng(rows).lognormal(11, 1, rows).round(2)
    edges = edges_of(salaries)
    assert not np.isin(salaries, edges).any() and edges[-1] < salaries.max()


def test_the_oldest_row_cannot_be_read_from_a_histogram_of_whole_numbers():
    assert edges_of([*range(30, 60)] * 5 + [91]).tolist() == np.arange(29.5, 60).tolist()


def test_a_summary_follows_terms_that_were_changed_by_hand():
    old = rides_model()
    hours, temp, day, *rest = old.terms().features
    louder = FeatureTerms.unsplit(1, replace(temp.fallback, y=temp.fallback.y * 10))
    narrower = replace(
        hours,
        leaves=[Rule({0: Interval(hi=6), **hours.leaves[0].rule.conditions}), *hours.leaves[1:]],
    )
    expected = Model(replace(old.terms(), features=[narrower, louder, day, *rest]), old.schema)
    new = Model(expected.terms(), old.schema, summary=old.summary)
    for model in (new, Model.from_bytes(new.to_bytes())):
        before, after = old.summary.features, model.summary.features
        assert after[1].importance > 4 * before[1].importance
        assert_allclose(after[0].region_shares[0], before[0].region_shares[0] / 4, rtol=0.3)
        assert model.summary.rows == old.summary.rows


def test_rows_drawn_from_a_histogram_have_a_common_value_as_often():
    values = np.where(np.arange(1000) < 700, 0.25, np.random.default_rng(0).lognormal(size=1000))
    model = Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, Curve.constant(0))]), ["x"])
    drawn, _ = typical_rows(model.fitted_on(values[:, None]).summary, model.schema, 2000)
    assert np.mean(drawn == 0.25) == pytest.approx(0.7, abs=0.001)
