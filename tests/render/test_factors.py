"""Under the log link, terms are shown as factors."""

import math
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

from calm_service import Model
from calm_service.render.axis import Axis
from calm_service.render.factors import factor, term_ticks
from tests.render.subjects import claims_case, pairs_case
from tests.targets import calibrated_models, targets_table


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def read(label):
    return math.log(float(label.removeprefix("×").replace(",", "")))


@pytest.mark.parametrize(
    ("value", "words"),
    [
        *((1.25, "×1.25"), (1, "×1.00"), (0.8, "×0.80"), (1.02, "×1.020"), (0.9993, "×0.9993")),
        *((0.04321, "×0.0432"), (12.34, "×12.3"), (25_040, "×25,000")),
    ],
)
def test_a_factor_has_enough_digits_to_show_how_far_it_is_from_one(value, words):
    assert factor(math.log(value)) == words


def test_a_factor_past_the_range_of_floats_is_no_error():
    assert [factor(1e4), factor(-1e4)] == ["×inf", "×0"]


@pytest.mark.parametrize("reach", [1e-6, 0.01, 0.3, 0.7, 1, 3, 8, 40, 1e4])
@pytest.mark.parametrize("below", [0, 0.2, 1])
@pytest.mark.parametrize("most", [4, 7])
def test_ticks_are_few_and_say_where_they_are(reach, below, most):
    axis = Axis(-reach * below, reach)
    places, labels = term_ticks(axis, "log", most)
    assert 2 <= len(places) <= most + 2 and "×1" in labels
    assert places == pytest.approx(list(map(read, labels)), abs=1e-9)
    assert axis.lo - 1e-12 <= min(places) and max(places) <= axis.hi + 1e-12


def test_a_curves_axis_and_the_marked_row_are_in_factors():
    model, X, _ = claims_case()
    _, ax = model.plot_curves("calls", at=X.iloc[0], show_plot=False)
    labels = [text.get_text() for text in ax.get_yticklabels()]
    assert all(label.startswith("×") for label in labels)
    assert ax.get_yticks() == pytest.approx(list(map(read, labels)))
    texts = [text.get_text() for text in ax.figure.findobj(Text)]
    assert any(text.endswith(factor(model.term_values(X)[0, 1])) for text in texts)


def test_a_waterfall_multiplies_up_to_the_prediction():
    model, X, _ = claims_case()
    _, ax = model.plot_prediction(X.iloc[0], show_plot=False)
    *factors, baseline, end = (text.get_text() for text in ax.texts)
    assert all(text.startswith("×") for text in factors)
    assert float(end) == pytest.approx(model.predict(X)[0], rel=1e-3)
    assert factors[-1] == factor(math.log(X.years[0]))
    assert sum(map(read, [baseline, *factors])) == pytest.approx(read(end), abs=0.02)


@pytest.mark.parametrize("years", [0, 0.25])
def test_a_waterfall_has_steps_for_the_exposure_and_the_calibrator(years):
    model, X = calibrated_models()["claims"], targets_table(1).assign(years=years, segment="retail")
    _, ax = model.plot_prediction(X.iloc[0], show_plot=False)
    labels = " ".join(text.get_text() for text in ax.get_yticklabels())
    assert "years (the exposure)" in labels and ("calibration" in labels) == (years > 0)
    assert float(ax.texts[-1].get_text()) == pytest.approx(model.predict(X)[0], rel=1e-3)


def test_a_pairs_colour_bar_is_in_factors():
    rides = pairs_case()[0]
    pairs = [replace(pair, values=pair.values / 100) for pair in rides.terms().pairs]
    model = Model(replace(rides.terms(), link="log", pairs=pairs), rides.schema)
    _, ax = model.plot_curves("hr & temp", show_plot=False)
    (bar,) = ax.child_axes
    labels = [text.get_text() for text in bar.get_yticklabels()]
    assert "×1" in labels and np.allclose(bar.get_yticks(), list(map(read, labels)))
