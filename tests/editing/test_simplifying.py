from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from calm_service import (
    CALMRegressor,
    CategoryCalibrator,
    Curve,
    Feature,
    FeatureTerms,
    InputError,
    Interval,
    Model,
    ModelError,
    ModelTerms,
    load,
)
from calm_service.cli.commands import simplify
from calm_service.definition.provenance import Provenance
from calm_service.definition.special import ordinary_steps
from calm_service.editing.cost import held_out_rows
from calm_service.editing.segments import best_runs
from tests.export.cards import loans_model, loans_table
from tests.models import random_model_with_pairs, random_rows

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 100, (6000, 2))
LINES = [Curve([0, 100], [-0.5, 0.5], "linear"), Curve([0, 50, 100], [0.4, -0.4, 0.4], "linear")]


def sloping(link, sign=1, **fields):
    features = [FeatureTerms.unsplit(j, replace(c, y=sign * c.y)) for j, c in enumerate(LINES)]
    terms = ModelTerms(0.2, link, features)
    return Model(terms, ["a", "b"], **fields) if link != "softmax" else terms


def test_the_runs_are_the_best_of_all():
    rng = np.random.default_rng(1)
    for _ in range(20):
        means, weights, prices = rng.normal(size=(7, 2)), rng.random((7, 2)), rng.random(6) / 2

        def cost(runs, means=means, weights=weights, prices=prices):
            parts = [(means[runs == run], weights[runs == run]) for run in set(runs)]
            errors = sum((w * (m - np.average(m, 0, w)) ** 2).sum() for m, w in parts)
            return errors + prices[np.diff(runs) > 0].sum()

        every = (c for count in range(3) for c in combinations(range(1, 7), count))
        sizes = rng.uniform(0.2, 1.5, 7)
        each = (np.searchsorted(cuts, range(7), "right") for cuts in every)
        least = min(cost(runs) for runs in each if np.bincount(runs, sizes).min() >= 1)
        assert cost(best_runs(means * weights, weights, sizes, prices, 3)) == pytest.approx(least)


def test_a_few_rows_get_no_band_of_their_own():
    curve = Curve([1.0, *range(100, 3000, 100), 2995.0], [-40.0, *np.linspace(0, 1, 30), 40.0])
    terms = ModelTerms(0.0, "identity", [FeatureTerms(0, [curve], [], curve)])
    X = {"x": np.arange(3000.0)}
    scores = Model(terms, [Feature("x")]).simplified(X).predict(X)
    sizes = np.unique(scores, return_counts=True)[1]
    assert len(sizes) > 1 and sizes.min() >= 20


def test_a_line_becomes_even_bands_with_round_edges():
    model = sloping("identity").simplified(X, max_steps=5)
    curve = model.terms().features[0].curves[0]
    assert curve.x.tolist() == [20, 40, 60, 80]
    assert_allclose(curve.y, [-0.4, -0.2, 0, 0.2, 0.4], atol=0.02)
    assert model.provenance.parent_digest == sloping("identity").digest
    assert_allclose(model.importances(), np.abs(model.contributions(X)).mean(axis=0))


def test_a_model_of_few_bands_keeps_its_scores_and_its_special_values():
    model, rows = loans_model(), loans_table()
    simple = model.simplified(rows)
    rows.loc[::7, ["age", "late"]] = np.nan
    assert_allclose(simple.score_batch(rows).score, model.score_batch(rows).score, atol=1e-9)
    late = model.simplified(loans_table(), max_steps=1).terms().features[1]
    assert (late.monotone, late.curves[0].special) == (1, (-9,))
    assert len(set(late.curves[0]([0, 2, 5, -9]))) == 2


@pytest.mark.parametrize("seed", range(8))
def test_any_model_gets_at_most_so_many_bands_and_keeps_its_regions(seed):
    model = random_model_with_pairs(seed, ("a", "b", "c") if seed % 4 == 0 else None)
    rows = random_rows(model).clip(-9, 9)
    simple = model.simplified(rows, model.score_batch(rows).prediction, 2)
    for old, new in zip(model.definition.terms, simple.definition.terms, strict=True):
        assert [term.leaves for term in new.features] == [term.leaves for term in old.features]
        curves = [c for term in new.features for c in (*term.curves, term.fallback)]
        for curve in curves + [axis for pair in new.pairs for axis in pair.axes]:
            # A value that was listed by itself keeps a step one float wide.
            is_wide = np.r_[curve.x, np.inf] > np.nextafter(np.r_[-np.inf, curve.x], np.inf)
            assert len(set(curve.y[is_wide] if curve.kind == "step" else curve.y)) <= 2
    fine, scores = model.simplified(rows, max_steps=300), model.score_batch(rows).score
    errors = [np.abs(m.score_batch(rows).score - scores).mean() for m in (fine, simple)]
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize("loss", ["identity", "logit", "softmax", "poisson", "gamma"])
def test_the_bands_follow_labels_that_the_model_had_wrong(loss):
    rng, table = np.random.default_rng(2), {"a": X[:, 0], "b": X[:, 1]}
    if loss == "softmax":
        model, truth = (Model([sloping(loss, s * k) for k in (0, 1, 2)], "ab") for s in (0.2, 2))
    else:
        link, fields = (loss, {}) if loss in ("identity", "logit") else ("log", {"exposure": "e"})
        model, truth = (sloping(link, s, offset="o", **fields) for s in (0.4, 2))
        table |= {"o": X[:, 0] / 50 - 1, "e": 0.1 + X[:, 1] / 25}
    if loss in ("logit", "softmax"):
        y = (truth.predict_proba(table).cumsum(axis=1) < rng.random((len(X), 1))).sum(axis=1)
    else:
        mean = truth.predict(table)
        model = model.fitted_on(X, provenance=Provenance(settings={"loss": loss}))
        y = {"identity": rng.normal, "poisson": rng.poisson, "gamma": rng.exponential}[loss](mean)
    y = np.where(rng.random(len(y)) < 0.05, np.nan, y)

    def error(of):
        moves = of.decision_function(table) - truth.decision_function(table)
        return np.abs(moves - (moves.mean(axis=1, keepdims=True) if moves.ndim > 1 else 0)).mean()

    assert error(model.simplified(table, y)) < 0.4 * error(model.simplified(table))


def test_weights_count_as_copies_of_rows_do():
    weights, y = np.where(X[:, 0] < 30, 5, 1), np.sin(X[:, 0] / 9)
    model, copies = sloping("identity"), np.repeat(np.arange(len(X)), weights)
    weighted, copied = (
        model.simplified(X, y, 3, weights=weights),
        model.simplified(X[copies], y[copies], 3),
    )
    assert_allclose(weighted.predict(X), copied.predict(X), atol=0.01)
    assert np.abs(weighted.predict(X) - model.simplified(X, y, 3).predict(X)).max() > 0.1


def test_a_fitted_constraint_is_in_the_file_and_holds_against_the_labels():
    frame = pd.DataFrame(X[:1500], columns=["a", "b"])
    y = frame.a / 50 + np.where(frame.a < 50, 0.2, 1) * frame.b / 50
    regions = {"b": [{"a": Interval(hi=50)}, {"a": Interval(lo=50)}]}
    estimator = CALMRegressor(partitions=regions, curve_fitter_params={"monotone": {"a": 1}})
    model = Model.from_bytes(estimator.fit(frame, y).to_model().to_bytes())
    assert [term.monotone for term in model.terms().features] == [1, 0]
    simple = model.simplified(frame, np.sin(frame.a / 9) - y, 4)
    assert [term.monotone for term in simple.terms().features] == [1, 0]
    grid = np.stack(np.meshgrid(np.arange(101.0), np.arange(101.0)), axis=-1).reshape(-1, 2)
    assert np.diff(simple.predict(grid).reshape(101, 101), axis=1).min() > -1e-12


def test_many_levels_are_grouped_and_one_without_rows_stays_with_its_like():
    values = np.repeat([-1.0, 0.0, 2.0], 200) + np.random.default_rng(3).normal(0, 0.01, 600)
    term = FeatureTerms.unsplit(0, Curve(np.arange(600), values, "levels", 0.5))
    model = Model(ModelTerms(0, "identity", [term]), [Feature("zip", tuple(range(600)))])
    simple = model.simplified({"zip": np.arange(5, 600)}, max_steps=3)
    assert_allclose(simple.score_batch({"zip": np.arange(601)}).score, [*values, 0.5], atol=0.05)


def test_what_cannot_be_simplified_is_refused():
    with pytest.raises(ModelError, match="max_steps is a whole number"):
        sloping("log").simplified(X, max_steps=0)
    with pytest.raises(InputError, match="must be 0 or more"):
        sloping("log").simplified(X, X[:, 0] - 5)
    calibrator = CategoryCalibrator().fit(X[:, 0] / 50, X[:, 1] > 50, np.zeros(len(X), int))
    with pytest.raises(ModelError, match="a calibrator alone"):
        Model.of_logits(calibrator).simplified(X)
    with pytest.warns(UserWarning, match="calibrate again"):
        assert sloping("logit").with_calibrator(calibrator, "c").simplified(X).calibrator is None


def test_one_weighted_row_is_too_few_to_hold_any_out():
    schema = (Feature("a"), Feature("b"))
    assert held_out_rows({"a": [1], "b": [2]}, schema, np.ones(1), 0.2) is None


def test_the_command_prints_the_cost_on_rows_that_it_held_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, frame = sloping("identity", target="y"), pd.DataFrame(X[:1000], columns=["a", "b"])
    model.save("full.calm")
    frame.to_csv("bare.csv")
    frame.assign(y=model.predict(frame)).to_csv("rows.csv")

    def printed(flags):
        flags = f"full.calm {flags} --max-steps 4 -o simple.calm".split()
        return CliRunner().invoke(simplify.app, flags, catch_exceptions=False).stdout

    assert "200 held-out rows" in printed("rows.csv")
    _, before, after, _ = next(
        r.split() for r in printed("rows.csv --test rows.csv").splitlines() if "RMSE" in r
    )
    simple = load("simple.calm")
    assert float(before) == pytest.approx(0, abs=1e-12)
    assert float(after) == pytest.approx((simple.predict(frame) - model.predict(frame)).std(), 1e-3)
    assert len(ordinary_steps(simple.terms().features[0].curves[0])[1]) == 4
    assert "since there are no labels" in printed("bare.csv")
