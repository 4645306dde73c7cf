"""Models to export, each with a table that tries it."""

import unicodedata
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa

from calm_service import Curve, Feature, FeatureTerms, LevelSet, Model, ModelTerms, Rule
from calm_service.calibration.table import CalibrationTable
from calm_service.export.formula.bins import merged_cuts
from calm_service.export.formula.slots import MISSING_WORDS, SPACES
from tests.models import random_model_with_pairs, random_rows

AWKWARD_TEXTS = [
    *("it's", 'say "no"', "back\\slash", "\\", "`tick`", "${x}", "{0}", "%s ?", "--", "/*", ";"),
    *("a\nb", "a\r\nb", "\ttab", " padded ", "NA", "Basic", "basic", "007", "7.0", "true", "NULL"),
    *(
        "Zürich",
        "e\u0301cole",
        "ΟΔΟΣ",
        "İzmir",
        "Москва",
        "한국",
        "😀",
        "Kelvin",
        "a,b",
        "[x]",
        "$",
    ),
]
AWKWARD_NAMES = [
    *('a "b"', "it's", "x.y", "`z`", "back\\slash", "${x}", "{0}", "select", "a\nb", "é 😀"),
    *("_calm0", "_calm", "applicants", "value", "true", "100%"),
]


@dataclass
class Lines:
    """A calibrator that is given, and not fitted."""

    lines: CalibrationTable

    def table(self):
        return self.lines


def levels_term(j, feature, rng):
    values = rng.normal(size=len(feature.levels))
    curve = Curve(np.sort(feature.codes), values, "levels", rng.normal(), missing=rng.normal())
    return FeatureTerms.unsplit(j, curve)


def additive(schema, link="identity", **fields):
    """A different value for each level, and a number's cuts at 0.1 and 0.7."""
    rng, step = np.random.default_rng(0), Curve([0.1, 0.7], [-1.0, 0.25, 2.0], missing=0.5)
    terms = [
        FeatureTerms.unsplit(j, step.shifted(j)) if f.levels is None else levels_term(j, f, rng)
        for j, f in enumerate(schema)
    ]
    return Model(ModelTerms(0.25, link, terms), schema, **fields)


def rows_at_every_cut(model, seed=0):
    """Random rows, in which each feature takes every cut, and the floats either side of it."""
    rng, near = np.random.default_rng(seed), []
    for feature, cuts in zip(model.schema, merged_cuts(model.definition), strict=True):
        cuts = np.unique(np.append(cuts[np.abs(cuts) < 1e300], feature.codes))
        near.append(np.concatenate([cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)]))
    every = np.column_stack([np.resize(rng.permutation(v), max(map(len, near))) for v in near])
    return np.vstack([every, random_rows(model, 150, seed)])


def random_case(seed):
    """Each run of five seeds has every link. Some have a calibrator, a baseline or a group."""
    rng, kind = np.random.default_rng([seed, 2]), seed % 5
    base = random_model_with_pairs(seed, ("a", "b", "c") if kind == 4 else None)
    link = ("identity", "logit", "log", "identity", "softmax")[kind]
    fields = {"classes": (None, ("no", "yes"), None, (False, True), base.classes)[kind]}
    fields |= {"offset": "base"} if kind < 3 and rng.random() < 0.7 else {}
    fields |= {"exposure": "years"} if link == "log" else {}
    model = Model([replace(t, link=link) for t in base.definition.terms], base.schema, **fields)
    X = rows_at_every_cut(model, seed)
    rows = len(X)
    # Half of the missing values are null, and half NaN.
    columns = {
        name: pa.array(values, mask=np.isnan(values) & (rng.random(rows) < 0.5))
        for name, values in zip(model.feature_names, X.T, strict=True)
    }
    columns["base"] = rng.normal(size=rows) * rng.choice([1, 1000], rows, p=[0.9, 0.1])
    columns["years"] = rng.choice([0, 1e-300, 0.5, 1], rows)
    columns["segment"] = pa.array(rng.choice(["retail", "Trade ", "new", None], rows), pa.string())
    table = pa.table(columns)
    if rng.random() < 0.5:
        model = model.with_baseline(table[-100:])
    if len(model.schema) > 2 and rng.random() < 0.5:
        model = model.with_reason_groups({"Both": ["x2", "x0"]})
    if link != "identity" and (by := ("segment", "x0", None)[seed // 5 % 3]):
        categories = ("retail", "trade") if by == "segment" else (-1, 0)
        biases = rng.normal(size=(3, 3) if link == "softmax" else 3)
        clip = (0.01, 0.98) if link == "logit" else (0.0, 1.0)
        lines = CalibrationTable(categories, rng.uniform(0.2, 2, 3), biases, clip, link)
        model = model.with_calibrator(Lines(lines), by)
    return model, table


def spellings(levels):
    changes = (str, str.upper, str.lower, str.title, " {}\xa0".format, "{}x".format)
    texts = [change(text) for text in (*levels, *MISSING_WORDS) for change in changes]
    texts += [unicodedata.normalize(form, text) for text in texts for form in ("NFC", "NFD")]
    return [*dict.fromkeys(texts), SPACES + levels[0], "\u212aelvin", "ü", "!", "😀😀", None]


def awkward_case(with_nul=True):
    """Awkward text in every place that has text: names, levels, rules, classes and reasons."""
    texts = AWKWARD_TEXTS + ["nul\0here", "nul"] * with_nul
    schema = [
        Feature("many", tuple(texts)),
        Feature("few", tuple(texts[:7])),
        Feature("verbatim", ("na", "A b"), verbatim=True),
        *map(Feature, AWKWARD_NAMES),
    ]
    terms = additive(schema).terms()
    curves = [Curve.constant(40.0), Curve.constant(50.0)]
    rules = [Rule({1: LevelSet([0, 2, 5])}), Rule({1: LevelSet([1, 3], True)})]
    features = [*terms.features[:-1], FeatureTerms(len(schema) - 1, curves, rules, curves[0])]
    model = Model(ModelTerms(-200, "logit", features), schema, classes=("it's \\", '${x} "\n'))
    cells = spellings(texts)
    columns = dict.fromkeys(("many", "few", "verbatim"), pa.array(cells))
    rng = np.random.default_rng(0)
    return model, pa.table(columns | {name: rng.random(len(cells)) for name in AWKWARD_NAMES})


def typed_case():
    """Each kind of feature, on each type of column that it can read."""
    numbers = {
        "float32": pa.array([0.1, 0.7, 16777217.0, 1, float("nan"), None], pa.float32()),
        "float64": pa.array([0.1, float(np.float32(0.7)), 16777216, 7, float("nan"), None]),
        "integer": pa.array([0, 1, 7, 2**53 + 1, 16777217, None]),
        "boolean": pa.array([True, False, True, False, None, None]),
        "decimal": pa.array([*map(Decimal, ["0.1", "0.7", "0.6999", "1", "7"]), None]),
        "text": pa.array([" 0.7", "1e-1", "+1.", "N/A", "nan", None]),
    }
    levels = {
        "number": None,
        "levels": (0.1, 0.7, 1, 16777217),
        "flag": (False, True),
        "words": ("0.1", "1", "7.0", "false", "9007199254740993"),
    }
    columns = {f"{kind} {of}": (levels[kind], numbers[of]) for kind in levels for of in numbers}
    days = pa.array([date(2024, 1, day) for day in range(1, 7)])
    columns["day"] = ("2024-01-01", "2024-01-03"), days
    columns["said"] = (False, True), pa.array(["Yes", "no ", "TRUE", "0", "perhaps", ""])
    model = additive([Feature(name, levels) for name, (levels, _) in columns.items()])
    return model, pa.table({name: values for name, (_, values) in columns.items()})


def refused_case():
    """Only the first row can be scored."""
    model = additive([Feature("x"), Feature("n", (1, 2))], "log", offset="base", exposure="years")
    good = {"x": "0.5", "n": "1", "base": 0.0, "years": 1.0}
    faults = [{"x": "30d"}, {"x": "1_0"}, {"n": "one"}, {"years": -1.0}]
    faults += [{name: v} for name in ("base", "years") for v in (None, np.nan, np.inf, -np.inf)]
    return model, pa.Table.from_pylist([good, *(good | fault for fault in faults)])
