"""A model as its views see it: terms, with names, regions in words and an order of importance."""

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration.table import CalibrationTable
from calm_service.errors import InputError, quoted
from calm_service.model.arrays import Floats
from calm_service.model.curve import Curve
from calm_service.model.rules import Condition, Interval, LevelSet, Rule
from calm_service.model.schema import Feature, Schema
from calm_service.model.summary import FeatureSummary, Summary
from calm_service.model.terms import FeatureTerms, ModelTerms
from calm_service.model.wording import FALLBACK_WORDS, describe_rule

FALLBACK = -1


@dataclass(frozen=True)
class Region:
    """`index` is as in `Reasons.region`. `rule` is empty for an unsplit feature's one curve.

    `missing` is what a missing value adds. `own` is the rule's condition on the feature itself.
    """

    index: int
    rule: str
    share: float | None
    curve: Curve
    missing: float
    own: Condition | None

    @property
    def jumps(self) -> Floats:
        """The numbers at which `heights` may jump from its value just below."""
        curve, own = self.curve, self.own
        points = [*own.levels] if isinstance(own, LevelSet) else []
        starts = (
            [own.bounds[0], math.nextafter(own.bounds[1], math.inf)]
            if isinstance(own, Interval)
            else []
        )
        if curve.fn is None and curve.kind != "linear":
            (points if curve.kind == "levels" else starts).extend(curve.x)
        jumps = np.unique([*starts, *points, *np.nextafter(points, np.inf)])
        return np.asarray(jumps[np.isfinite(jumps)])

    def heights(self, values: Floats) -> Floats:
        """What each coded value adds, or NaN where the region's own condition excludes it."""
        heights = np.where(np.isnan(values), self.missing, self.curve(values))
        return heights if self.own is None else np.where(self.own.contains(values), heights, np.nan)


@dataclass(frozen=True)
class FeatureCard:
    """`complete` holds the features that no training row lacked."""

    feature: Feature
    terms: FeatureTerms
    summary: FeatureSummary | None
    schema: Schema
    complete: frozenset[int]

    @property
    def name(self) -> str:
        return self.feature.name

    @cached_property
    def importance(self) -> float:
        """The mean absolute contribution or, with no rows to average over, the curves' range."""
        if self.summary is not None:
            return self.summary.importance
        heights = np.concatenate([curve.y for curve in self.terms.curves])
        return float(np.ptp(heights)) if len(heights) else 0.0

    @cached_property
    def regions(self) -> list[Region]:
        """Each leaf, and the fallback unless it is known that no training row took it."""
        shares = None if self.summary is None else self.summary.region_shares.tolist()
        regions = [
            self.region(index, shares[index] if shares else None)
            for index in range(len(self.terms.curves))
        ]
        rest = None if shares is None else 1 - sum(shares)
        if self.terms.leaves and (rest is None or rest > 1e-9):
            regions.append(self.region(FALLBACK, rest))
        return regions

    def rule_words(self, index: int, present: Container[int] = ()) -> str:
        """A region's rule, less what it says of missing values in the features `present`."""
        if not FALLBACK <= index < len(self.terms.curves):
            raise InputError(f"{quoted(self.name)} has no region {index}")
        if not self.terms.leaves:
            return ""
        if index == FALLBACK:
            return FALLBACK_WORDS
        conditions = dict(self.terms.leaves[index].rule.conditions)
        for j, condition in conditions.items():
            if j in present and condition != LevelSet([], missing=True):
                conditions[j] = replace(condition, missing=False)
        return describe_rule(Rule(conditions), self.schema)

    def region(self, index: int, share: float | None = None) -> Region:
        terms, curve, own = self.terms, self.terms.fallback, None
        if terms.leaves and index != FALLBACK:
            curve, own = terms.curves[index], terms.leaves[index].rule.conditions.get(terms.feature)
        missing = terms.average if curve.missing is None else curve.missing
        return Region(index, self.rule_words(index, self.complete), share, curve, missing, own)


def with_rule(words: str, rule: str) -> str:
    return f"{words}, when {rule}" if rule else words


def level_places(feature: Feature, coded: Floats) -> NDArray[np.intp]:
    """Each coded value's index in `feature.levels`, or their count where it is none of them."""
    codes = feature.codes
    by_code = np.append(np.argsort(codes), len(codes))
    places = by_code[np.searchsorted(np.sort(codes), coded)]
    return np.where(np.isin(coded, codes), places, len(codes))


@dataclass(frozen=True)
class CalibratorCard:
    kind: str
    by: str | None
    revision: int
    table: CalibrationTable

    @property
    def words(self) -> str:
        by = "" if self.by is None else f" by {self.by}"
        revision = f", revision {self.revision}" if self.revision else ""
        return f"{self.kind}{by}{revision}"

    @property
    def category(self) -> Feature | None:
        return None if self.by is None else Feature(self.by, tuple(self.table.categories))

    @property
    def corrections(self) -> dict[Any, tuple[float, float]]:
        """Each category's slope and bias, and under `None` those of any other."""
        pairs = zip(self.table.slopes.tolist(), self.table.biases.tolist(), strict=True)
        return dict(zip([*self.table.categories, None], pairs, strict=True))


@dataclass(frozen=True)
class ModelCard:
    """A `logit_source` marks a calibrator alone, whose terms only pass another model's logit on."""

    terms: ModelTerms
    schema: Schema
    classes: tuple[Any, ...] | None = None
    summary: Summary | None = None
    target: str | None = None
    digest: str | None = None
    calibrator: CalibratorCard | None = None
    logit_source: str | None = None

    @property
    def of_logits(self) -> bool:
        return self.logit_source is not None

    @cached_property
    def features(self) -> list[FeatureCard]:
        summaries = self.summary.features if self.summary else [None] * len(self.schema)
        parts = zip(self.schema, self.terms.features, summaries, strict=True)
        complete = frozenset(j for j, s in enumerate(summaries) if s and not s.missing_share)
        return [FeatureCard(*part, self.schema, complete) for part in parts]

    @cached_property
    def ranked(self) -> list[FeatureCard]:
        return sorted(self.features, key=lambda feature: -feature.importance)

    @property
    def inputs(self) -> Schema:
        """The features, and the calibrator's category where that is an extra column."""
        category = self.calibrator and self.calibrator.category
        is_extra = category and all(feature.name != category.name for feature in self.schema)
        return (*self.schema, category) if category and is_extra else self.schema

    @property
    def task(self) -> str:
        if self.of_logits:
            return "calibrator"
        return "regressor" if self.classes is None else "classifier"

    @property
    def unit(self) -> str:
        """What the score, and so each contribution, is measured in."""
        if self.terms.link == "logit":
            return "log-odds"
        return "probability" if self.classes is not None else self.target or "the prediction"

    @property
    def importance_name(self) -> str:
        return "importance" if self.summary else "range"

    @property
    def importance_meaning(self) -> str:
        what = "mean absolute contribution" if self.summary else "range of contributions"
        return f"{what} to {self.unit}"

    @property
    def curve_key(self) -> str:
        """How to read the pictures of the curves."""
        key = f"Contributions to {self.unit}."
        if self.summary is not None:
            key += " Grey shows where the training rows are."
        if any(c.spread is not None for terms in self.terms.features for c in terms.curves):
            key += " Bands are ± one standard deviation between bags."
        return key

    def feature(self, key: str | int) -> FeatureCard:
        """The feature of this name or index."""
        names = [feature.name for feature in self.schema]
        if key in names:
            return self.features[names.index(str(key))]
        if not isinstance(key, str) and 0 <= key < len(names):
            return self.features[key]
        near = "".join(
            f": did you mean {quoted(n)}?" for n in get_close_matches(str(key), names, 1)
        )
        raise InputError(f"the model has no feature {quoted(key)}{near}")
