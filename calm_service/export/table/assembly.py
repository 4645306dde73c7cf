"""A curve from its bands, which must cover every value exactly once."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from calm_service.definition.curve import Curve
from calm_service.definition.special import overridden
from calm_service.errors import InputError, quoted
from calm_service.export.table.bands import SLOPES, Band, BandKind, spelled_span
from calm_service.export.table.cells import TableLine
from calm_service.export.table.rules import Vocabulary
from calm_service.export.table.words import spelled_level

# The kinds of band that each form of curve has, beside "missing".
_FORMS: dict[str, tuple[BandKind, ...]] = {
    "a category": ("levels", "unseen"),
    "a list of numbers": ("levels", "other"),
    "a broken line": ("knot", *SLOPES),
    "a curve of steps": ("range", "levels"),
}


class BandEntry(NamedTuple):
    """A band and its value, with the row and the column that the band was read from."""

    band: Band
    value: float
    line: TableLine
    column: str = "band"

    def fault(self, reason: str) -> InputError:
        return self.line.fault(self.column, reason)

    @property
    def place(self) -> str:
        return self.line.place(self.column)


def assembled(
    entries: Sequence[BandEntry], j: int, vocabulary: Vocabulary, average: float
) -> Curve:
    """The curve of feature `j`. A missing value stays unlearned while it has the `average`."""
    feature, by_kind = vocabulary.schema[j], dict[BandKind, list[BandEntry]]()
    for entry in entries:
        by_kind.setdefault(entry.band.kind, []).append(entry)
    form = "a category"
    if feature.levels is None:
        form = "a broken line" if "knot" in by_kind else "a list of numbers"
        form = "a curve of steps" if "range" in by_kind else form
    for kind, (first, *_) in by_kind.items():
        if kind not in (*_FORMS[form], "missing"):
            raise first.fault(f"{quoted(feature.name)} is {form} here, so it has no such band")

    def only(kind: BandKind) -> BandEntry:
        if kind not in by_kind:
            raise entries[-1].fault(f'the curve that ends here has no row for "{kind}"')
        first, *more = by_kind[kind]
        for again in more:
            raise again.fault(f"it repeats {first.place}")
        return first

    gap = only("missing")
    missing = gap.value if gap.band.learned or gap.value != average else None
    listed = _listed(by_kind.get("levels", []), j, vocabulary)
    codes = sorted(listed)
    values = [listed[code].value for code in codes]
    with entries[0].line.reading(entries[0].column):
        if form == "a curve of steps":
            special = tuple(code for code in codes if listed[code].band.learned)
            unseen = tuple(code for code in codes if not listed[code].band.learned)
            x, y = overridden(*_steps(by_kind["range"]), dict(zip(codes, values, strict=True)))
            return Curve(x, y, missing=missing, special=special, unseen=unseen)
        if form == "a broken line":
            knots = sorted(by_kind["knot"], key=lambda entry: entry.band.lo)
            for before, after in pairwise(knots):
                if before.band.lo == after.band.lo:
                    raise after.fault(f"it repeats {before.place}")
            x, y = np.array([(knot.band.lo, knot.value) for knot in knots]).T
            slopes = only(SLOPES[0]).value, only(SLOPES[1]).value
            return Curve(x, y, "linear", slopes=slopes, missing=missing)
        for level, code in zip(feature.levels or (), feature.codes.tolist(), strict=True):
            if code not in listed:
                raise entries[-1].fault(
                    f"the curve that ends here has no row for {spelled_level(level)}"
                )
        other = only(_FORMS[form][1]).value
        return Curve(np.array(codes), np.array(values), "levels", other, missing=missing)


def _listed(entries: Sequence[BandEntry], j: int, vocabulary: Vocabulary) -> dict[float, BandEntry]:
    listed: dict[float, BandEntry] = {}
    for entry in entries:
        with entry.line.reading(entry.column):
            for level in entry.band.levels:
                if (code := vocabulary.code(j, level)) in listed:
                    raise entry.fault(f"{spelled_level(level)} is also in {listed[code].place}")
                listed[code] = entry
    return listed


def _steps(entries: Sequence[BandEntry]) -> tuple[np.ndarray, np.ndarray]:
    steps = sorted(entries, key=lambda entry: (entry.band.lo, entry.band.hi))
    first, last = steps[0], steps[-1]
    if first.band.lo > -math.inf:
        raise first.fault(f"no band holds the values {spelled_span(-math.inf, first.band.lo)}")
    for before, after in pairwise(steps):
        end, start = before.band.hi, after.band.lo
        if end < start:
            raise after.fault(
                f"there is a gap after {before.place}: no band holds {spelled_span(end, start)}"
            )
        if end > start:
            both = spelled_span(start, min(end, after.band.hi)) or "every value"
            raise after.fault(f"it overlaps {before.place}: both hold {both}")
    if last.band.hi < math.inf:
        raise last.fault(f"no band holds the values {spelled_span(last.band.hi, math.inf)}")
    return np.array([step.band.lo for step in steps[1:]]), np.array([step.value for step in steps])
