import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from calm_service.engine.boosting.bins import LevelBins, NumberBins

numbers = st.one_of(st.floats(), st.integers(-3, 3).map(float))


@given(st.lists(numbers, min_size=1, max_size=60), st.integers(2, 20), st.booleans())
def test_a_numbers_curve_gives_each_value_its_bins_y(values, max_bins, special):
    values = np.array(values)
    bins = NumberBins.of(values, max_bins, [-1.0, 2.0] if special else [])
    y = np.arange(bins.count, dtype=float)
    assert len(bins.cuts) < max_bins
    assert ((bins.positions >= 0) & (bins.positions <= 1)).all()
    assert np.array_equal(bins.curve(y, y, 0.0)(values), bins.codes(values))


def test_cuts_are_short_and_keep_clear_of_the_values():
    values = np.random.default_rng(0).uniform(0, 100, 20_000).round(1)
    bins = NumberBins.of(values, 64, [])
    assert np.array_equal(bins.cuts, bins.cuts.round(2))
    assert np.array_equal(bins.codes(values), bins.codes(values.astype(np.float32).astype(float)))
    assert np.bincount(bins.codes(values)).max() < 2.5 * 20_000 / 64


def test_a_common_value_gets_a_bin_to_itself():
    values = np.r_[np.zeros(5000), np.random.default_rng(0).normal(size=5000)]
    bins = NumberBins.of(values, 32, [])
    codes = bins.codes(values)
    assert np.sum(codes == codes[0]) == 5000
    assert len(bins.cuts) > 24


def test_each_level_has_a_bin_with_the_commonest_first():
    values = np.array([7, 7, 7, 2, 2, 4, np.nan])
    bins = LevelBins.of(values)
    assert bins.codes(values).tolist() == [0, 0, 0, 1, 1, 2, 3]
    y = np.array([10.0, 11.0, 12.0, 13.0])
    assert bins.curve(y, y, -1.0)([7, 2, 4, np.nan, 5]).tolist() == [10, 11, 12, 13, -1]


def test_a_special_value_is_known_as_float32_and_as_float64():
    forms = np.array([-999.9, np.float32(-999.9)], np.float64)
    for trained_on in forms:
        bins = NumberBins.of(np.r_[trained_on, 0, 1], 8, [-999.9])
        y = np.arange(bins.count, dtype=float)
        assert bins.curve(y, y, 0.0)(np.r_[forms, forms.mean(), 1]).tolist() == [2, 2, 0, 1]


def test_a_special_values_float32_form_is_not_taken_from_an_ordinary_value():
    values = np.array([0, 999_999_999, 1e9])
    assert NumberBins.of(values, 8, [999_999_999]).codes(values).tolist() == [0, 2, 1]
