"""Models whose tables are awkward, and ways to edit a table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from calm_service import Curve, Feature, FeatureTerms, Interval, LevelSet, Model, ModelTerms, Rule
from calm_service.data.coding import encode
from calm_service.definition.special import overridden

LEVELS = (
    *("007", "1-2", "=A1", "TRUE", "1e5", "1,5", "1.234", "+49 30", "@x", "-", "", " a ", "NA"),
    *("o'brien", "l’été", 'say "hi"', "a;b", "a\tb", "two\r\nlines", "back\\", "_x000D_", "`"),  # noqa: RUF001
    *("missing", "a' or 'b", "1/2", "Mar-01", "日本", "\xa0", "50%", "(1)"),
)
NAMES = ("=1+1", "007", "a & b", "March1", "TRUE", "(link)", "two words", "'q", "größe", "and")


def awkward_model(link="logit", **fields):
    """Names and levels that a spreadsheet would convert, and numbers of 17 digits."""
    rng = np.random.default_rng(0)
    schema = [Feature(NAMES[0], LEVELS, verbatim=True), *map(Feature, NAMES[1:])]
    cuts = [np.sort(rng.normal(size=3) * 10.0 ** rng.integers(-9, 9)) for _ in NAMES[1:]]
    curves = [Curve(x, rng.normal(size=4) * 10.0 ** rng.integers(-6, 2)) for x in cuts]
    curves.insert(0, Curve(np.arange(len(LEVELS)), rng.normal(size=len(LEVELS)), "levels", 0.125))
    features = [FeatureTerms.unsplit(j, curve) for j, curve in enumerate(curves)]
    rules = [
        Rule({0: LevelSet(range(0, len(LEVELS), 2), odd, negated=odd)}) for odd in (False, True)
    ]
    features[1] = FeatureTerms(1, [curves[1], curves[2]], rules, Curve.constant(0.0))
    classes = ("=no", "01") if link == "logit" else None
    return Model(ModelTerms(1.234, link, features), schema, classes=classes, target="=y", **fields)


def awkward_rows(model, rows=400):
    rng = np.random.default_rng(1)
    table = {NAMES[0]: rng.choice(np.array([*LEVELS, None, "new"], object), rows).tolist()}
    for name, term in zip(NAMES[1:], model.terms().features[1:], strict=True):
        cuts = np.concatenate([curve.x for curve in term.curves])
        table[name] = rng.choice(np.r_[cuts, np.nextafter(cuts, -np.inf), np.nan], rows)
    return table | {name: rng.random(rows) for name in model.input_names[len(NAMES) :]}


def loans_table(rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    plan = rng.choice(["basic", "plus", "007"], rows)
    return pd.DataFrame(
        {
            # Age goes with the plan, so statistics that assume otherwise are wrong.
            "age": rng.integers(18, 50, rows) + 20.0 * (plan == "plus"),
            "late": rng.choice([-9, 0, 1, 2, 5], rows),
            "plan": plan,
            "debt": rng.gamma(2, 900, rows),
        }
    )


def loans_model():
    """`late` is increasing and has the special value -9, and `debt` has three regions."""
    schema = [
        Feature("age"),
        Feature("late"),
        Feature("plan", ("007", "basic", "plus")),
        Feature("debt"),
    ]
    steps = overridden(np.array([1.0, 3.0]), np.array([-0.4, 0.1, 0.9]), {-9.0: 0.5})
    late = Curve(*steps, special=(-9,), missing=0.2)
    rules = [
        Rule({0: Interval(hi=40, missing=True), 2: LevelSet([2])}),
        Rule({0: Interval(hi=40, missing=True), 2: LevelSet([2], True, negated=True)}),
        Rule({0: Interval(lo=40)}),
    ]
    debts = [Curve([1000], [-0.1 * k, 0.15 * k]) for k in (1, 2, 3)]
    features = [
        FeatureTerms.unsplit(0, Curve([25, 40], [0.6, 1.234, -1 / 3], spread=[0.1] * 3)),
        replace(FeatureTerms.unsplit(1, late), monotone=1),
        FeatureTerms.unsplit(2, Curve([0, 1, 2], [0.3, 0.2, -0.5], "levels")),
        FeatureTerms(3, debts, rules, Curve.constant(0.0)),
    ]
    model = Model(
        ModelTerms(-1.5, "logit", features), schema, classes=("good", "bad"), target="outcome"
    )
    return model.fitted_on(encode(loans_table(), schema))


def edited(table, where, **cells):
    """`table` with other `cells` in the rows that match `where`. With no cells, those rows go."""
    rows = table.to_pylist()
    matches = [row for row in rows if where.items() <= row.items()]
    assert matches, where
    for row in matches:
        row.update(cells) if cells else rows.remove(row)
    return pa.Table.from_pylist(rows)


def without_original(table):
    return edited(edited(table, {"term": "(original)"}), {"term": "(digest)"})
