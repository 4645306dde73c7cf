from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import calm_service as calm
from calm_service.analysis.profile import ModelProfile
from calm_service.definition.terms import FeatureTerms
from calm_service.render.captions import curve_key

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"debt": RANDOM.uniform(0, 1, 1500), "age": RANDOM.uniform(20, 70, 1500)})
X.loc[:199, "debt"] = -999
Y = np.where(X.debt == -999, 5, 2 * X.debt) + RANDOM.normal(0, 0.1, 1500)


@pytest.fixture(scope="module")
def model():
    settings = {"special_values": {"debt": [-999, -9.9]}}
    fitted = calm.CALMRegressor(curve_fitter_params=settings).fit(X, Y).to_model()
    return calm.Model.from_bytes(fitted.to_bytes())


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_one_that_training_lacked_takes_the_average_and_is_flagged(model, kind):
    rows = {"debt": np.array([-999, -9.9, -9.8] * 700, kind), "age": np.full(2100, 40)}
    scores = model.score_batch(rows)
    assert scores.score[:3] == pytest.approx([5, Y.mean(), 0], abs=0.15)
    assert scores.flags.tolist() == [0, 2, 0] * 700 and scores.unseen == {"debt": 700}
    with pytest.raises(calm.InputError, match=r'row 1: "debt" is "-9.9", a special value'):
        model.score_batch(rows, strict=True)


def test_what_describes_a_curve_is_outside_the_digest(model):
    def plain(own):
        curve = replace(own.curves[0], special=(), unseen=(), coverage=None)
        return FeatureTerms.unsplit(own.feature, curve)

    def built(feature_terms):
        features = list(map(feature_terms, model.terms().features))
        return calm.Model(replace(model.terms(), features=features), model.schema)

    marked = built(lambda own: FeatureTerms.unsplit(own.feature, own.curves[0]))
    assert marked.digest == built(plain).digest and marked.to_bytes() != built(plain).to_bytes()
    assert "90% intervals" in curve_key(ModelProfile(marked.predictor), 1)
    assert "one standard deviation" in curve_key(ModelProfile(built(plain).predictor), 1)


def test_the_curve_and_its_axis_leave_a_special_value_out(model):
    (line,) = model.curves()["debt"]
    assert line["x"].min() >= 0 and np.ptp(line["y"]) < 2.2
    assert line["special"] == {-999: pytest.approx(5 - Y.mean(), abs=0.05)}
    summary = model.summary.features[0]
    assert summary.histogram[0] == pytest.approx(200 / 1500) and summary.histogram[1:].max() < 0.1


def test_a_special_value_within_the_range_makes_no_spike():
    x = RANDOM.integers(-5, 6, (1000, 1))
    estimator = calm.CALMRegressor(curve_fitter_params={"special_values": [0]})
    (line,) = estimator.fit(x, np.where(x[:, 0] == 0, 50, x[:, 0])).curves()["x_0"]
    assert np.ptp(line["y"]) < 11 and line["special"][0] > 40


def test_plots_and_the_report_mark_it_left_of_the_curve(model, tmp_path):
    figure, _ = model.plot_curves("debt", at=X.iloc[[0]], show_plot=False)
    (ax,) = [ax for ax in figure.axes if ax.lines]
    (mark,) = [line for line in ax.lines if line.get_marker() == "D"]
    assert ax.get_xlim()[0] < mark.get_xdata()[0] == ax.get_xticks()[0] < ax.lines[0].get_xdata()[0]
    assert ax.get_xticklabels()[0].get_text() == "-999"
    model.save_report(tmp_path / "report.html", X, Y)
    page = (tmp_path / "report.html").read_text()
    assert ">-999<" in page and 'class="dots"' in page and "if -9.9, which no training row" in page
