"""A feature's or a pair's term, from its rows. What was not edited is the original's own."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, pairwise, product

import numpy as np

from calm_service.definition.coverage import uncovered_row
from calm_service.definition.curve import Curve
from calm_service.definition.definition import Definition
from calm_service.definition.monotone import keeps_direction
from calm_service.definition.rules import MAX_LEAVES, Leaf, Rule
from calm_service.definition.schema import Schema
from calm_service.definition.terms import FeatureTerms, PairTerm
from calm_service.errors import InputError, quoted
from calm_service.export.table.assembly import BandEntry, assembled
from calm_service.export.table.bands import SLOPES, Band, bands_of, read_band, spelled_band
from calm_service.export.table.cells import TableLine
from calm_service.export.table.rules import FALLBACK_RULE, Vocabulary, read_rule, spelled_rule
from calm_service.export.table.settings import TableSettings
from calm_service.export.table.values import ValueReader
from calm_service.export.table.words import spelled_level, spelled_number
from calm_service.export.table.writing import DIRECTIONS

_HUGE = 10
# A feature's rows by region. `None` is the fallback, or the only curve of an unsplit feature.
_Regions = dict[Rule | None, list[TableLine]]


class TermReader:
    """Each method takes one term's rows for each output, and gives the term for each."""

    def __init__(self, settings: TableSettings, schema: Schema, decimal: str | None) -> None:
        self._settings, self._schema, self._decimal = settings, schema, decimal
        self._vocabulary = Vocabulary(schema)
        self._largest = max(_sizes(settings.original.definition)) if settings.original else 0.0
        self._read_band = cache(read_band)
        self._read_rule = cache(lambda text: read_rule(text, self._vocabulary))

    def intercept(self, lines: Sequence[TableLine], old: float | None) -> float:
        for again in lines[1:]:
            raise again.fault("term", f"it repeats {lines[0].place('term')}")
        _check_empty(lines, "rule", "band", "second band")
        return self._values([] if old is None else [old]).read(lines[0], None, old)

    def feature(
        self, j: int, outputs: Sequence[Sequence[TableLine]], olds: Sequence[FeatureTerms | None]
    ) -> list[FeatureTerms]:
        split = [self._regions(lines) for lines in outputs]
        for own, other in (*product(split[1:], split[:1]), *product(split[:1], split[1:])):
            for rule in own.keys() - other.keys():
                raise own[rule][0].fault(
                    "rule", "the classes share their regions, but another lacks this one"
                )
        rules = [rule for rule in split[0] if rule is not None]
        # A rule that reads back as the original's does stands for that rule, in its place.
        known = {
            self._read_rule(spelled_rule(leaf.rule, self._schema)): leaf
            for leaf in (olds[0].leaves if olds[0] else ())
        }
        places = {rule: place for place, rule in enumerate(known)}
        if set(rules) == set(known):
            rules = list(known)
        leaves = [known.get(rule, Leaf(rule)) for rule in rules]
        self._check_regions(rules, split[0])
        terms = []
        for regions, old in zip(split, olds, strict=True):
            before: dict[Rule | None, Curve] = {}
            if old:
                before = {None: old.fallback, **{rule: old.curves[i] for rule, i in places.items()}}
            average, curves = self._curves(j, regions, before, old)
            fallback = curves.get(None, before.get(None, Curve.constant(0.0)))
            own_curves = [curves[rule] for rule in rules] or [fallback]
            direction = self._settings.directions[j]
            terms.append(FeatureTerms(j, own_curves, leaves, fallback, average, monotone=direction))
        return terms

    def pair(
        self,
        features: tuple[int, int],
        outputs: Sequence[Sequence[TableLine]],
        olds: Sequence[PairTerm | None],
    ) -> list[PairTerm]:
        tables = [self._cells(lines) for lines in outputs]
        sides: list[dict[Band, BandEntry]] = [{}, {}]
        for bands, line in (cell for table in tables for cell in table.items()):
            for side, band, column in zip(sides, bands, ("band", "second band"), strict=True):
                side.setdefault(
                    band, BandEntry(band._replace(learned=True), len(side), line, column)
                )
        axes = []
        for j, side in zip(features, sides, strict=True):
            for entry in side.values():
                if entry.band.kind == "knot":
                    raise entry.fault("a pair has steps, and no knots")
            axes.append(assembled(list(side.values()), j, self._vocabulary, 0.0))
        pairs, restated = [], []
        for table, lines, old in zip(tables, outputs, olds, strict=True):
            indexes = self._indexes(old) if old else {}
            reader, values = self._values(old.values.ravel().tolist() if old else []), []
            for bands in product(*sides):
                if bands not in table:
                    both = " with ".join(quoted(spelled_band(band)) for band in bands)
                    raise lines[-1].fault("band", f"the pair that ends here has no row for {both}")
                was = float(old.values[indexes[bands]]) if old and bands in indexes else None
                values.append(reader.read(table[bands], bands[0], was))
                self._warn_if_huge(table[bands], values[-1])
            shape = len(sides[0]), len(sides[1])
            pairs.append(PairTerm(features, (axes[0], axes[1]), np.reshape(values, shape)))
            if old and indexes.keys() == table.keys():
                at = tuple(np.array([indexes[bands] for bands in product(*sides)]).T)
                in_old_table = old.values.copy()
                in_old_table[at] = values
                # Bands that shared a cell of the original's table may no longer agree.
                if (in_old_table[at] == values).all():
                    restated.append(replace(old, values=in_old_table))
        return restated if len(restated) == len(pairs) else pairs

    def _values(self, exported: Sequence[float]) -> ValueReader:
        is_log = self._settings.link != "identity"
        return ValueReader(self._settings.scale, self._decimal, exported, is_log)

    def _warn_if_huge(self, line: TableLine, value: float) -> None:
        """35 may be a slip for 0.35, but it may also be meant to rule those rows out."""
        if abs(value) > _HUGE * self._largest > 0:
            size = f"{value:g} is over {_HUGE} times the largest value that was exported"
            warnings.warn(f"{line.place('value')}: {size}", stacklevel=2)

    def _band(self, line: TableLine, column: str) -> Band:
        with line.reading(column) as text:
            return self._read_band(text)

    def _regions(self, lines: Sequence[TableLine]) -> _Regions:
        _check_empty(lines, "second band")
        regions: _Regions = {}
        has_rules = any(line.text("rule") for line in lines)
        for line in lines:
            with line.reading("rule") as text:
                if has_rules and not text:
                    reason = f'the feature has rules, so it needs one, or "{FALLBACK_RULE}"'
                    raise line.fault("rule", reason)
                rule = None if text.lower() in ("", FALLBACK_RULE) else self._read_rule(text)
            if rule not in regions and len(regions.keys() - {None}) == MAX_LEAVES and rule:
                raise line.fault("rule", f"a feature has at most {MAX_LEAVES} regions")
            regions.setdefault(rule, []).append(line)
        return regions

    def _check_regions(self, rules: Sequence[Rule], regions: _Regions) -> None:
        for first, second in combinations(rules, 2):
            if first.overlaps(second):
                raise regions[second][0].fault(
                    "rule", f"it overlaps the rule in {regions[first][0].place('rule')}"
                )
        if None in regions:
            return
        if (row := uncovered_row([Leaf(rule) for rule in rules], self._schema)) is not None:
            where = " and ".join(self._spelled_value(j, value) for j, value in row.items())
            reason = (
                f"there is a gap: no rule of this feature holds where {where}; "
                f'mend one, or add rows for "{FALLBACK_RULE}"'
            )
            raise regions[rules[-1]][0].fault("rule", reason)

    def _spelled_value(self, j: int, value: float) -> str:
        feature, word = self._schema[j], spelled_number(value)
        if feature.levels is not None:
            levels = dict(zip(feature.codes.tolist(), feature.levels, strict=True))
            word = spelled_level(levels[value]) if value in levels else "unseen"
        return f"{quoted(feature.name)} is {'missing' if np.isnan(value) else word}"

    def _curves(
        self,
        j: int,
        regions: _Regions,
        before: Mapping[Rule | None, Curve],
        old: FeatureTerms | None,
    ) -> tuple[float, dict[Rule | None, Curve]]:
        """The feature's average, and each region's curve."""
        exported = {
            rule: dict(bands_of(curve, self._schema[j], old.average if old else 0.0))
            for rule, curve in before.items()
        }
        reader = self._values([value for bands in exported.values() for value in bands.values()])
        entries: dict[Rule | None, list[BandEntry]] = {rule: [] for rule in regions}
        for rule, lines in regions.items():
            for line in lines:
                band = self._band(line, "band")
                value = reader.read(line, band, exported.get(rule, {}).get(band))
                entries[rule].append(BandEntry(band, value, line))
                if band.kind not in SLOPES:
                    self._warn_if_huge(line, value)
        unlearned = Band("missing", learned=False)
        values = (e.value for own in entries.values() for e in own if e.band == unlearned)
        average = old.average if old else next(values, 0.0)
        # A new region needs a row for each special value that all the old ones kept apart.
        shared = [
            {*curve.special, *curve.unseen}
            for curve in (old.curves if old else ())
            if curve.kind == "step"
        ]
        curves = {}
        for rule, own in entries.items():
            curves[rule] = curve = assembled(own, j, self._vocabulary, average)
            if {entry.band: entry.value for entry in own} == exported.get(rule):
                curves[rule] = before[rule]
            elif (
                shared
                and curve.kind == "step"
                and not (rule is None and old and old.leaves and len(regions) > 1)
            ):
                for code in sorted(set.intersection(*shared) - {*curve.special, *curve.unseen}):
                    lacking = f"the special value {spelled_number(code)}"
                    raise own[-1].fault(f"the curve that ends here has no row for {lacking}")
            if (direction := self._settings.directions[j]) and not keeps_direction(
                curve, direction
            ):
                raise self._breach(j, own, direction)
        return average, curves

    def _breach(self, j: int, entries: Sequence[BandEntry], direction: int) -> InputError:
        ordered = sorted(
            (e for e in entries if e.band.kind in ("range", "knot")), key=lambda e: e.band.lo
        )
        turns = ((a, b) for a, b in pairwise(ordered) if direction * (b.value - a.value) < 0)
        before, after = next(turns, (entries[0], entries[-1]))
        return after.line.fault(
            "value",
            f"{quoted(self._schema[j].name)} is {DIRECTIONS[direction]}, "
            f"but not from {before.line.place('value')} to here; "
            f"to allow that, take the word out of {self._settings.lines[j].place('band')}",
        )

    def _cells(self, lines: Sequence[TableLine]) -> dict[tuple[Band, ...], TableLine]:
        _check_empty(lines, "rule")
        cells: dict[tuple[Band, ...], TableLine] = {}
        for line in lines:
            bands = self._band(line, "band"), self._band(line, "second band")
            if (first := cells.setdefault(bands, line)) is not line:
                raise line.fault("band", f"both its bands repeat those of {first.place('band')}")
        return cells

    def _indexes(self, pair: PairTerm) -> dict[tuple[Band, ...], tuple[int, int]]:
        """For each two bands of the pair, their cell in its table."""
        sides = [
            bands_of(axis, self._schema[j], 0.0)
            for j, axis in zip(pair.features, pair.axes, strict=True)
        ]
        return {(a, b): (int(i), int(k)) for (a, i), (b, k) in product(*sides)}


def _sizes(definition: Definition) -> Iterator[float]:
    for terms in definition.terms:
        yield from (float(np.abs(pair.values).max()) for pair in terms.pairs)
        for term in terms.features:
            for curve in (*term.curves, term.fallback):
                values = np.r_[curve.y, curve.other, curve.missing or 0.0, term.average]
                yield float(np.abs(values).max())


def _check_empty(lines: Sequence[TableLine], *columns: str) -> None:
    for line, column in product(lines, columns):
        if line.text(column):
            raise line.fault(
                column, f"it is empty in such a row, but is {quoted(line.text(column))}"
            )
