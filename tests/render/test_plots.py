import pickle
import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text

from calm_service import (
    CALMClassifier,
    CALMRegressor,
    Curve,
    FeatureTerms,
    InputError,
    Interval,
    Model,
    ModelError,
    ModelTerms,
    Rule,
)
from calm_service.data.coding import encode
from calm_service.definition.wording import describe_level
from calm_service.render.chain import ChainStep
from calm_service.render.plots.chain import plot_chain
from tests.models import random_model, random_rows, rides_model, rides_table
from tests.render.subjects import (
    MARKUP,
    calibrated_case,
    claims_case,
    classes_case,
    crowded_case,
    markup_case,
    pairs_case,
)

ROW = rides_table().iloc[0]


def read_line(x, y, value):
    """The height of a drawn line. At a step's riser, the later point holds."""
    i = np.searchsorted(x, value, side="right") - 1
    return y[i] if x[i] == value else np.interp(value, x[i : i + 2], y[i : i + 2])


def read_panel(ax, feature, region, value):
    line = ax.get_lines()[region]
    if feature.levels is None:
        return read_line(*line.get_data(), value)
    name = describe_level(feature.levels[list(feature.codes).index(value)])
    place = [label.get_text() for label in ax.get_yticklabels()].index(name)
    return line.get_xdata()[place]


def texts(figure):
    """Every text that is drawn, with its box."""
    drawn, draw = [], Text.draw
    with pytest.MonkeyPatch.context() as patch:
        figure.draw_without_rendering()
        patch.setattr(
            Text, "draw", lambda text, renderer: (drawn.append(text), draw(text, renderer))
        )
        figure.draw_without_rendering()
    return {t: t.get_window_extent() for t in drawn if t.get_visible() and t.get_text()}


def assert_legible(figure):
    boxes = texts(figure)
    for text, box in boxes.items():
        assert all(figure.bbox.padded(0.5).contains(*corner) for corner in box.corners()), text
    for (a, a_box), (b, b_box) in combinations(boxes.items(), 2):
        assert not a_box.padded(-0.5).overlaps(b_box), (a, b)
    return [text.get_text() for text in boxes]


def test_the_drawn_curves_add_up_to_the_decision_function():
    model, X = rides_model(), rides_table().query("0.1 < temp < 0.9")
    _, axes = model.plot_curves(model.feature_names, show_plot=False)
    coded, total = encode(X, model.schema), np.full(len(X), model.intercept)
    for ax, feature, terms in zip(axes, model.schema, model.terms().features, strict=True):
        rows = zip(terms.regions(coded), coded[:, terms.feature], strict=True)
        total += [read_panel(ax, feature, region, value) for region, value in rows]
    np.testing.assert_allclose(total, model.decision_function(X), rtol=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_the_points_of_any_curve_are_what_is_scored_on_both_sides_of_each_cut(seed):
    model = random_model(seed)
    X = random_rows(model, 100, seed)
    scored, compared = model.score_batch(X, term_values=True).term_values, 0
    for j, (name, terms) in enumerate(
        zip(model.feature_names, model.terms().features, strict=True)
    ):
        entries = model.curves()[name]
        for value, region, amount in zip(X[:, j], terms.regions(X), scored[:, j], strict=True):
            entry = entries[region]
            if "levels" in entry:
                value = dict(zip(map(float, entry["levels"]), entry["x"], strict=True)).get(
                    value, -1
                )
            if entry["x"][0] <= value <= entry["x"][-1]:
                drawn = read_line(entry["x"], entry["y"], value)
                assert drawn == pytest.approx(amount, rel=1e-9, abs=1e-9), name
                compared += 1
    assert compared


def test_a_region_on_the_feature_itself_is_drawn_only_where_it_holds():
    rules = [Rule({0: Interval(hi=2)}), Rule({0: Interval(lo=2)})]
    curves = [Curve([0, 4], [0, 4], "linear"), Curve([0, 4], [9, 5], "linear")]
    terms = ModelTerms(0, "identity", [FeatureTerms(0, curves, rules, Curve.constant(0))])
    low, high, _ = Model(terms, ["x"]).curves()["x"]
    assert low["x"][np.isfinite(low["y"])].max() == high["x"][np.isfinite(high["y"])].min() == 2


def test_the_spread_between_bags_is_a_band_about_the_curve():
    curve = Curve([1, 2], [0, 5, 1], spread=[0.5, 2, 0.25])
    model = Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, curve)]), ["x"])
    (band,) = model.plot_curves("x").axes[0].collections
    assert set(band.get_paths()[0].vertices[:, 1]) == {-0.5, 0.5, 3, 7, 0.75, 1.25}


def test_the_density_beneath_is_the_training_rows():
    (steps,) = rides_model().plot_curves("hr").axes[0].patches
    counts, heights = np.bincount(rides_table().hr), steps.get_data().values
    np.testing.assert_allclose(heights / heights.max(), counts / counts.max())


def test_a_marked_row_sits_on_its_curve_even_beyond_the_training_range():
    model, row = rides_model(), {**ROW, "hr": 30}
    ax = model.plot_curves("hr", at=row).axes[0]
    amount = model.term_values({name: [value] for name, value in row.items()})[0, 0]
    assert ax.collections[-1].get_offsets().tolist() == [[30, amount]]
    assert ax.get_xlim()[1] >= 30


@pytest.mark.parametrize("case", [crowded_case, pairs_case, claims_case])
def test_the_waterfall_runs_from_the_baseline_to_the_decision_function(case):
    model, X, _ = case()
    model = model.with_baseline(X[:50]).with_reason_groups({"Two": model.feature_names[:2]})
    bars = model.plot_prediction(X.iloc[7]).axes[0].patches
    starts, ends = np.array([[bar.get_x(), bar.get_x() + bar.get_width()] for bar in bars]).T
    # Under the log link it goes on, through the exposure, to the prediction.
    end = np.log(model.predict(X)) if model.link == "log" else model.score_batch(X).score
    expected = [model.baseline, *starts[1:], end[7]]
    np.testing.assert_allclose([starts[0], *ends], expected)


def test_importance_bars_are_the_importances_largest_first():
    bars = rides_model().plot_importance(max_features=3).axes[0].patches
    assert [bar.get_width() for bar in bars] == sorted(rides_model().importances())[:-4:-1]


def test_reliability_shows_each_category_before_and_after_calibration():
    model, X, y = calibrated_case()
    axes = {
        ax.get_title("left").split(" (")[0].split("\n")[0]: ax
        for ax in model.plot_reliability(X, y).axes
    }
    assert set(axes) == {"All", "segment = retail", "segment = business"}
    before, after = (np.diff(n.get_xydata()).mean() for n in axes["segment = business"].lines[:2])
    assert before > 0.2 and abs(after) < 0.03
    assert len(model.plot_reliability(X, y, by="country").axes) == 4


def test_plots_return_their_figure_or_draw_on_given_axes():
    model = rides_model()
    assert isinstance(model.plot_importance(), Figure)
    assert model.plot_curves(0, show_plot=False)[1].get_title() == "hr"
    figure, axes = pyplot.subplots(2, 2)
    open_figures = pyplot.get_fignums()
    assert model.plot_curves(["hr", "weather"], ax=axes[0], share_y=True) is figure
    assert model.plot_importance(ax=axes[1, 0]) is model.plot_prediction(ROW, ax=axes[1, 1])
    assert all(ax.has_data() for ax in axes.flat) and pyplot.get_fignums() == open_figures
    assert axes[0, 0].get_ylim() == axes[0, 1].get_xlim()


def test_what_cannot_be_drawn_is_refused_by_name():
    model = rides_model()
    with pytest.raises(InputError, match='no feature "tmp": did you mean "temp"'):
        model.plot_curves("tmp")
    with pytest.raises(InputError, match="5 panels to draw, but ax holds 1"):
        model.plot_curves(ax=pyplot.gca())
    with pytest.raises(ModelError, match="regressor"):
        model.plot_reliability(rides_table(), np.zeros(200))


def test_nothing_overlaps_or_is_cut_off_with_long_names_and_many_levels():
    model, X, _ = crowded_case()
    drawn = assert_legible(model.plot_curves([0, 1, 2, 3, 4, 5, 6, 7, 14], at=X.iloc[0]))
    assert set(model.schema[0].levels) <= {text.replace("\n", " ") for text in drawn}
    assert_legible(model.plot_curves(model.term_names[100:], at=X.iloc[0]))
    assert_legible(model.plot_importance(max_features=None))
    assert_legible(model.plot_prediction(X.iloc[0]))
    steps = [ChainStep(name, model.feature_names[:2], k, 1 - 0.5**k) for k, name in enumerate(X)]
    assert_legible(plot_chain([replace(steps[0], feature=None), *steps[1:11]], "R²"))


def test_markup_is_drawn_as_typed():
    model, X, y = markup_case()
    chain = [ChainStep(name, (), k, k) for k, name in enumerate(MARKUP)]
    for figure in (
        model.plot_curves(),
        model.plot_importance(),
        model.plot_prediction(X.iloc[0]),
        model.plot_reliability(X, y),
        plot_chain(chain, MARKUP[3]),
    ):
        drawn = "".join(assert_legible(figure)).replace("\n", "").replace(" ", "")
        assert all(name.replace(" ", "") in drawn for name in MARKUP)
        assert not any(text.get_parse_math() for text in texts(figure) if "$" in text.get_text())


def test_an_estimator_fitted_on_awkward_columns_has_every_view(tmp_path, capsys):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=600), "constant": 7.0, "empty": np.nan, "one": "level"})
    X = X.assign(
        many=[f"id{i % 100}" for i in range(600)],
        zip=pd.Categorical(rng.integers(10_000, 10_090, 600)),
        coded=np.where(X.x > 1, -999, rng.random(600)),
        wide=rng.normal(size=600) * 1e150,
        narrow=1 + rng.integers(2, size=600) * 2.0**-52,
    )
    y = X.x + rng.normal(size=600)
    estimator = pickle.loads(pickle.dumps(CALMRegressor(max_conditional_interactions=0).fit(X, y)))
    estimator.print_summary(X, y)
    assert "narrow" in capsys.readouterr().out
    drawn = assert_legible(estimator.plot_curves(at=X.iloc[0]))
    assert "not drawn: 40 levels, none commoner" in drawn
    assert_legible(estimator.chain_.plot())
    estimator.save_report(tmp_path / "report.html", X, y)
    assert not re.search(r"\bnan\b", (tmp_path / "report.html").read_text())
    assert "<table>" in estimator._repr_mimebundle_()["text/html"]


def marked_cell(ax):
    """The value of the heat map's cell that the ring is in."""
    mesh, ring = ax.collections
    corners, (x, y) = mesh.get_coordinates(), ring.get_offsets()[0]
    column = np.searchsorted(corners[0, 1:-1, 0], x, side="right")
    return mesh.get_array()[np.searchsorted(corners[1:-1, 0, 1], y, side="right"), column]


@pytest.mark.parametrize(
    "odd",
    [
        {},
        {"hr": 9.5, "temp": 0.35},
        {"hr": 99},
        {"temp": None, "season": None},
        {"weather": "hail"},
    ],
)
def test_a_marked_row_is_in_the_cell_of_each_heat_map_that_it_scores(odd):
    model, row = pairs_case()[0], {**ROW, **odd}
    _, axes = model.plot_curves(model.term_names[5:], at=row, show_plot=False)
    scored = model.score_batch(pd.DataFrame([row]), term_values=True).term_values[0, 5:]
    assert [marked_cell(ax) for ax in axes] == scored.tolist()


def test_the_points_of_a_pair_have_each_bin_in_words():
    model = pairs_case()[0]
    (entry,) = model.curves()[model.term_names[6]]
    assert entry["columns"] == ["hr ≤ 11", "hr ≥ 12", "hr is missing"]
    scored = model.term_values(pd.DataFrame([{**ROW, "weather": "rain", "hr": 12}]))[0, 6]
    assert entry["values"][entry["rows"].index("weather is rain"), 1] == scored


def test_many_classes_have_a_panel_for_each_region_with_a_line_for_each_class():
    model, X, _ = classes_case()
    _, axes = model.plot_curves("hr", show_plot=False)
    regions = model.terms(0).features[0].regions(encode(X, model.schema))
    rows = zip(regions, X.hr, strict=True)
    drawn = [[read_line(*n.get_data(), hr) for n in axes[region].lines[:3]] for region, hr in rows]
    np.testing.assert_array_equal(drawn, model.term_values(X)[:, 0])
    assert [t.get_text() for t in axes[0].get_legend().texts] == [
        f"class {c}" for c in model.classes
    ]


def test_with_many_classes_a_row_is_marked_for_the_predicted_class_or_the_chosen_one():
    model, X, _ = classes_case()
    values, predicted = model.term_values(X[:1])[0], model.classes.index(model.predict(X[:1])[0])
    for output in (None, (predicted + 1) % 3):
        _, (curve, pair) = model.plot_curves([1, 5], at=X[:1], output=output, show_plot=False)
        marked = [curve.collections[-1].get_offsets()[0, 1], marked_cell(pair)]
        assert marked == values[[1, 5], predicted if output is None else output].tolist()
    assert len(model.plot_curves(5, show_plot=False)[1]) == 3
    with pytest.raises(InputError, match="output must be an index from 0 to 2, but is 3"):
        model.plot_curves(output=3)


def test_the_plots_of_ten_classes_are_legible():
    model, X, y = classes_case(tuple(range(10)))
    assert_legible(model.plot_curves(at=X.iloc[0]))
    assert_legible(model.plot_prediction(X.iloc[0]))
    figure = model.plot_reliability(X, y)
    assert "probability of the predicted class" in assert_legible(figure)
    assert abs(np.diff(figure.axes[0].lines[0].get_xydata()).mean()) < 0.05


def test_a_long_tail_does_not_flatten_a_curve():
    income = np.random.default_rng(0).lognormal(10, 2, 5000)
    line = Curve([0, 1], [0, 1], "linear", slopes=(1, 1))
    model = Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, line)]), ["income"])
    _, ax = model.fitted_on(income[:, None]).plot_curves("income", show_plot=False)
    usual = np.quantile(income, [0.05, 0.95]).repeat(2).reshape(2, 2)
    assert np.ptp((ax.transScale + ax.transLimits).transform(usual), axis=0).min() > 0.25


def test_bands_are_drawn_for_one_class_but_not_for_several():
    x = np.random.default_rng(0).normal(size=(300, 1))
    model = CALMClassifier().fit(x, np.digitize(x[:, 0] + x[::-1, 0], [-1, 1])).to_model()
    for output, has_bands in ((None, False), (1, True)):
        figure, ax = model.plot_curves(0, output=output, show_plot=False)
        assert bool(ax.collections) == has_bands
        assert any("Bands" in text.get_text() for text in figure.findobj(Text)) == has_bands
