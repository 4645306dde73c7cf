"""A model term by term: each with its name, its importance and its regions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from calm_service.analysis.importance import importances, pair_size
from calm_service.analysis.names import find_name
from calm_service.analysis.regions import FALLBACK, Region, rule_words
from calm_service.calibration.table import CalibrationTable
from calm_service.definition.definition import Definition
from calm_service.definition.rules import Leaf, conditioning_features
from calm_service.definition.schema import Feature
from calm_service.definition.summary import FeatureSummary
from calm_service.definition.terms import PairTerm
from calm_service.scoring.predictor import Predictor


@dataclass(frozen=True)
class FeatureProfile:
    """One feature's term, for every output.

    Attributes
    ----------
    definition : Definition
        The whole model.
    index : int
        The feature's place among the features, and so among the terms.
    importance : float
        Its entry in `importances`.
    summary : FeatureSummary or None
        What the model keeps of its training values.
    complete : frozenset of int
        The features that no training row lacked. Rules do not speak of their missing values.
    """

    definition: Definition
    index: int
    importance: float
    summary: FeatureSummary | None
    complete: frozenset[int]

    @property
    def feature(self) -> Feature:
        return self.definition.schema[self.index]

    @property
    def name(self) -> str:
        return self.feature.name

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        """The leaves, which all outputs share."""
        return tuple(self.definition.terms[0].features[self.index].leaves)

    @property
    def conditioning(self) -> list[str]:
        """The names of the features that choose this one's region."""
        return [self.definition.schema[j].name for j in conditioning_features(self.leaves)]

    def regions(self, output: int = 0) -> list[Region]:
        """Return each leaf, and the fallback unless it is known that no training row took it."""
        shares = None if self.summary is None else self.summary.region_shares.tolist()
        regions = [
            self.region(index, output, shares[index] if shares else None)
            for index in range(len(self.leaves) or 1)
        ]
        rest = None if shares is None else 1 - sum(shares)
        if self.leaves and (rest is None or rest > 1e-9):
            regions.append(self.region(FALLBACK, output, rest))
        return regions

    def region(self, index: int, output: int = 0, share: float | None = None) -> Region:
        """Return one leaf or the fallback, with its curve for one output."""
        terms = self.definition.terms[output].features[self.index]
        curve, own = terms.fallback, None
        if terms.leaves and index != FALLBACK:
            curve, own = terms.curves[index], terms.leaves[index].rule.conditions.get(self.index)
        missing = terms.average if curve.missing is None else curve.missing
        rule = rule_words(self.definition, self.index, index, self.complete)
        return Region(index, rule, share, curve, missing, own)


@dataclass(frozen=True)
class PairProfile:
    """One pair's term, for every output.

    Attributes
    ----------
    name : str
        Its entry in `term_names`.
    index : int
        Its place among the terms.
    features : tuple of FeatureProfile
        The features along the rows and along the columns of its tables.
    tables : tuple of PairTerm
        A table for each output.
    sizes : tuple of float
        The `pair_size` of each table.
    """

    name: str
    index: int
    features: tuple[FeatureProfile, FeatureProfile]
    tables: tuple[PairTerm, ...]
    sizes: tuple[float, ...]

    @property
    def importance(self) -> float:
        """The mean size of its tables."""
        return sum(self.sizes) / len(self.sizes)


@dataclass(frozen=True)
class CalibratorProfile:
    """A model's calibrator: its class's name, the column `by` that it reads, and its table."""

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
        """The column that it reads, with its own categories for levels."""
        return None if self.by is None else Feature(self.by, tuple(self.table.categories))

    @property
    def corrections(self) -> dict[Any, tuple[float, Any]]:
        """Each category's slope and bias, and under `None` those of any other category.

        With many classes, the bias is a tuple with one for each.
        """
        biases = [tuple(b) if isinstance(b, list) else b for b in self.table.biases.tolist()]
        pairs = zip(self.table.slopes.tolist(), biases, strict=True)
        return dict(zip([*self.table.categories, None], pairs, strict=True))


class ModelProfile:
    """What can be said of a model without any rows. Each part is worked out on first use."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.definition = predictor.definition
        self.summary = predictor.summary

    @property
    def task(self) -> str:
        if self.definition.logit_source is not None:
            return "calibrator"
        return "regressor" if self.definition.classes is None else "classifier"

    @property
    def output_labels(self) -> tuple[Any, ...]:
        """The class of each output, or just `None` where the model has one output."""
        return tuple(self.definition.classes or ()) if len(self.definition.terms) > 1 else (None,)

    @cached_property
    def features(self) -> list[FeatureProfile]:
        count = len(self.definition.schema)
        summaries = self.summary.features if self.summary else [None] * count
        complete = frozenset(j for j, s in enumerate(summaries) if s and not s.missing_share)
        return [
            FeatureProfile(self.definition, j, importance, summaries[j], complete)
            for j, importance in enumerate(importances(self.predictor).tolist())
        ]

    @cached_property
    def pairs(self) -> list[PairProfile]:
        pairs, names = [], self.definition.term_names
        each_pair = zip(*(terms.pairs for terms in self.definition.terms), strict=True)
        for index, tables in enumerate(each_pair, len(self.features)):
            first, second = (self.features[j] for j in tables[0].features)
            sizes = tuple(pair_size(table, self.definition) for table in tables)
            pairs.append(PairProfile(names[index], index, (first, second), tables, sizes))
        return pairs

    @property
    def ranked_features(self) -> list[FeatureProfile]:
        return sorted(self.features, key=lambda feature: -feature.importance)

    @property
    def ranked_pairs(self) -> list[PairProfile]:
        return sorted(self.pairs, key=lambda pair: -pair.importance)

    @property
    def terms(self) -> list[FeatureProfile | PairProfile]:
        """Features and pairs, in the order of `term_names`."""
        return [*self.features, *self.pairs]

    @cached_property
    def calibrator(self) -> CalibratorProfile | None:
        predictor, calibrator = self.predictor, self.predictor.calibrator
        if calibrator is None:
            return None
        by, revision = predictor.calibrate_by, predictor.calibrator_revision
        return CalibratorProfile(type(calibrator).__name__, by, revision, calibrator.table())

    @property
    def reason_groups(self) -> dict[str, list[str]]:
        """The names of the features in each reason group."""
        schema, groups = self.definition.schema, self.definition.reason_groups
        return {group.name: [schema[j].name for j in group.features] for group in groups}

    @property
    def constraints(self) -> dict[str, str]:
        """Whether the score is kept "increasing" or "decreasing", for each feature where it is."""
        named = zip(self.definition.feature_names, self.definition.terms[0].features, strict=True)
        return {n: "increasing" if t.monotone > 0 else "decreasing" for n, t in named if t.monotone}

    def term(self, key: str | int) -> FeatureProfile | PairProfile:
        """Return the term that has this name or index in `term_names`."""
        noun = "feature or pair" if self.pairs else "feature"
        return self.terms[find_name(self.definition.term_names, key, noun)]
