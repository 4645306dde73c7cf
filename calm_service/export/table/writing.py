"""The rows of a model's table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.coverage import uncovered_row
from calm_service.definition.definition import Definition
from calm_service.definition.schema import Feature
from calm_service.definition.summary import typical_rows
from calm_service.definition.terms import FeatureTerms, PairTerm
from calm_service.editing.revision import CodedRows, check_has_terms
from calm_service.errors import ModelError
from calm_service.export.table.bands import Band, bands_of, spelled_band
from calm_service.export.table.calibrator import calibrator_rows
from calm_service.export.table.original import packed
from calm_service.export.table.points import BandScale, FactorScale, PointScale
from calm_service.export.table.rules import FALLBACK_RULE, class_cells, spelled_levels, spelled_rule
from calm_service.export.table.words import spelled_name
from calm_service.scoring.predictor import Predictor

_TYPICAL_ROWS = 20_000
DIRECTIONS = {1: "increasing", -1: "decreasing"}


class BandRow(NamedTuple):
    """A row's cells. `of` is the band that `band` spells, or `None` where it spells none."""

    term: str
    band: str = ""
    value: float | None = None
    label: str = ""
    rule: str = ""
    second: str = ""
    share: float | None = None
    of: Band | None = None


@dataclass(frozen=True)
class BandTable:
    """The rows that add up to the score, those that describe the model, and the packed original.

    `share` is the name of the column of shares, or empty if there is none.
    """

    definition: Definition
    bands: list[BandRow]
    settings: list[BandRow]
    original: list[BandRow]
    scale: BandScale | None
    share: str
    is_calibrated: bool

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        file: bytes,
        X: TableLike = None,
        weights: ArrayLike | None = None,
        points: Sequence[float] | None = None,
    ) -> "BandTable":
        """`file` is the model's `.calm` file. See `Model.to_table` for the rest."""
        check_has_terms(predictor)
        definition = predictor.definition
        scale: BandScale | None = FactorScale() if definition.link == "log" else None
        spelled_scale = ""
        if points is not None:
            scale = PointScale.under(definition.link, points)
            spelled_scale = scale.spelled()
        rows, share = _rows_to_count(predictor, X, weights)
        cells = enumerate(packed(file, spelled_scale), 1)
        return cls(
            definition,
            [*_band_rows(definition, rows), *_calibrator_rows(predictor)],
            list(_settings(predictor, spelled_scale)),
            [BandRow("(original)", cell, float(place)) for place, cell in cells],
            scale,
            share,
            predictor.calibrator is not None,
        )

    def columns(self, rows: Sequence[BandRow], are_bands: bool) -> dict[str, list[Any]]:
        """The cells of some of its `rows`, by column. An empty cell is `None`."""
        columns: dict[str, list[Any]] = {"term": [row.term for row in rows]}
        if len(self.definition.terms) > 1:
            columns["class"] = [row.label or None for row in rows]
        columns["rule"] = [row.rule or None for row in rows]
        columns["band"] = [row.band or None for row in rows]
        if self.definition.terms[0].pairs:
            columns["second band"] = [row.second or None for row in rows]
        columns["value"] = [row.value for row in rows]
        if scale := self.scale:
            columns[scale.column] = [
                scale.shown(row.value, row.of)
                if are_bands and row.value is not None and self._is_scaled(row)
                else None
                for row in rows
            ]
        if self.share:
            places = 12 if self.share == "share" else 4
            columns[self.share] = [row.share and round(row.share, places) for row in rows]
        return columns

    def _is_scaled(self, row: BandRow) -> bool:
        """Points come before the calibrator, but its bias is a factor like any other."""
        return row.term != "(calibrator)" or (self.definition.link, row.band) == ("log", "bias")

    def to_arrow(self) -> pa.Table:
        """The settings come after the bands, so that a table that is cut short lacks its link."""
        bands = self.columns(self.bands, True)
        rest = self.columns([*self.settings, *self.original], False)
        first_number = list(bands).index("value")
        return pa.table(
            {
                name: pa.array(
                    cells + rest[name], pa.string() if i < first_number else pa.float64()
                )
                for i, (name, cells) in enumerate(bands.items())
            }
        )


def pair_keys(pairs: Sequence[PairTerm]) -> list[tuple[int, int, int]]:
    """Each pair's features, and which of the tables over those it is, from 1."""
    seen, keys = Counter[tuple[int, int]](), []
    for pair in pairs:
        seen[pair.features] += 1
        keys.append((*pair.features, seen[pair.features]))
    return keys


def _rows_to_count(
    predictor: Predictor, X: TableLike, weights: ArrayLike | None
) -> tuple[CodedRows | None, str]:
    if X is not None:
        return CodedRows.of(predictor, X, weights), "share"
    if weights is not None:
        raise ModelError("weights need the rows that they belong to")
    if predictor.summary is None:
        return None, ""
    typical = typical_rows(predictor.summary, predictor.definition.schema, _TYPICAL_ROWS)
    return CodedRows(*typical), "estimated share"


def _band_rows(definition: Definition, rows: CodedRows | None) -> Iterator[BandRow]:
    outputs = list(zip(class_cells(definition), definition.terms, strict=True))
    for label, terms in outputs:
        yield BandRow("(intercept)", "", terms.intercept, label)
    for j in range(len(definition.schema)):
        for label, terms in outputs:
            own = _feature_rows(definition, terms.features[j], rows)
            yield from (row._replace(label=label) for row in own)
    for k, (*features, number) in enumerate(pair_keys(definition.terms[0].pairs)):
        name = " & ".join(spelled_name(definition.feature_names[j]) for j in features)
        name += f" #{number}" if number > 1 else ""
        for label, terms in outputs:
            own = _pair_rows(name, definition, terms.pairs[k], rows)
            yield from (row._replace(label=label) for row in own)


def _calibrator_rows(predictor: Predictor) -> Iterator[BandRow]:
    for row in calibrator_rows(predictor):
        yield BandRow("(calibrator)", row.band, row.value, row.label, row.rule)


def _feature_rows(
    definition: Definition, term: FeatureTerms, rows: CodedRows | None
) -> Iterator[BandRow]:
    schema = definition.schema
    feature, rules = schema[term.feature], [spelled_rule(leaf.rule, schema) for leaf in term.leaves]
    regions = list(zip(range(len(term.curves)), rules or [""], term.curves, strict=True))
    if term.leaves and uncovered_row(term.leaves, schema) is not None:
        regions.append((-1, FALLBACK_RULE, term.fallback))
    name, taken = spelled_name(feature.name), term.regions(rows.X) if rows else None
    for index, rule, curve in regions:
        bands = bands_of(curve, feature, term.average)
        shares: list[float | None] = [None] * len(bands)
        if rows:
            inside = taken == index
            places = _places([band for band, _ in bands], feature, rows.X[inside, term.feature])
            shares = np.bincount(places, rows.shares[inside], len(bands)).astype(float).tolist()
            if curve.kind == "linear":
                shares[:-1] = [None] * (len(bands) - 1)
        for (band, value), share in zip(bands, shares, strict=True):
            yield BandRow(name, spelled_band(band), value, rule=rule, share=share, of=band)


def _pair_rows(
    name: str, definition: Definition, pair: PairTerm, rows: CodedRows | None
) -> Iterator[BandRow]:
    features = [definition.schema[j] for j in pair.features]
    sides = [
        bands_of(axis, feature, 0.0) for axis, feature in zip(pair.axes, features, strict=True)
    ]
    shape = len(sides[0]), len(sides[1])
    shares: list[float | None] = [None] * (shape[0] * shape[1])
    if rows:
        places = [
            _places([band for band, _ in side], feature, rows.X[:, j])
            for side, feature, j in zip(sides, features, pair.features, strict=True)
        ]
        shares = np.bincount(places[0] * shape[1] + places[1], rows.shares, len(shares)).tolist()
    spelled = [[(band, spelled_band(band), int(index)) for band, index in side] for side in sides]
    for ((band, first, a), (_, second, b)), share in zip(product(*spelled), shares, strict=True):
        yield BandRow(name, first, float(pair.values[a, b]), second=second, share=share, of=band)


def _places(bands: Sequence[Band], feature: Feature, coded: Floats) -> NDArray[np.intp]:
    """Each coded value's place among a curve's bands, of which the last is for a missing one."""
    starts = [band.lo for band in bands if band.kind == "range"]
    places = (
        np.searchsorted(starts, coded, "right") - 1
        if starts
        else np.full(len(coded), len(bands) - 2)
    )
    codes = dict(zip(feature.levels or (), feature.codes.tolist(), strict=True))
    listed = sorted(
        (float(codes.get(v, v)), i) for i, band in enumerate(bands) for v in band.levels
    )
    if listed:
        values, owners = np.array(listed).T
        near = values.searchsorted(coded).clip(max=len(values) - 1)
        places = np.where(values[near] == coded, owners[near], places)
    return np.where(np.isnan(coded), len(bands) - 1, places).astype(np.intp)


def _settings(predictor: Predictor, scale: str) -> Iterator[BandRow]:
    definition = predictor.definition
    for feature, term in zip(definition.schema, definition.terms[0].features, strict=True):
        kind = "number" if feature.levels is None else "category"
        words = [DIRECTIONS.get(term.monotone), "verbatim" * feature.verbatim, kind]
        name = spelled_name(feature.name)
        yield BandRow("(feature)", " ".join(filter(None, words)), term.feature + 1.0, rule=name)
    inputs = definition.inputs
    for role, column in (
        ("offset", inputs.offset),
        ("exposure", inputs.exposure),
        ("target", definition.target),
    ):
        if column is not None:
            yield BandRow(f"({role})", spelled_name(column))
    if definition.classes is not None:
        yield BandRow("(classes)", f"is {spelled_levels(definition.classes)}")
    if scale:
        yield BandRow("(points)", scale)
    yield BandRow("(digest)", f"sha256 {predictor.digest}")
    yield BandRow("(link)", definition.link)
