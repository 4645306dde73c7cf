"""The measures of a set of labelled rows, and actual against expected along each curve."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from calm_service.analysis.accuracy import Measures, main_measures
from calm_service.analysis.groups import Groups, deciles, level_groups, number_groups
from calm_service.analysis.outcomes import GroupOutcome, Outcomes
from calm_service.analysis.profile import FeatureProfile
from calm_service.analysis.regions import FALLBACK
from calm_service.definition.arrays import Floats


@dataclass(frozen=True)
class OutputPerformance:
    """A model's one prediction, or one of many classes against the rest.

    Attributes
    ----------
    label : object
        The class, or `None` for the only output.
    measures : dict of str to Estimate
        The `main_measures`.
    overall : GroupOutcome
        Actual against expected over all the rows.
    deciles : list of GroupOutcome
        The same by tenths, from the lowest predictions up. Ties make them fewer.
    """

    label: Any
    measures: Measures
    overall: GroupOutcome
    deciles: list[GroupOutcome]


@dataclass(frozen=True)
class CurveOutcomes:
    """Actual against expected along the curve of a `feature` in one `region`, for one output.

    `region` is the rule in words, and is empty for an unsplit feature. The groups' shares are of
    all the labelled rows.
    """

    feature: str
    region: str
    label: Any
    groups: list[GroupOutcome]


def measure_outputs(outcomes: Outcomes, labels: tuple[Any, ...]) -> list[OutputPerformance]:
    """Measure each output, whose classes are the `labels`."""
    return [
        OutputPerformance(
            label,
            main_measures(each),
            each.overall(),
            list(filter(None, each.in_groups(deciles(each.predicted, each.volume)))),
        )
        for label, each in zip(labels, outcomes.by_class, strict=True)
    ]


def along_curves(
    term: FeatureProfile, coded: Floats, outcomes: Outcomes, labels: tuple[Any, ...]
) -> Iterator[CurveOutcomes]:
    """Group the `coded` rows by one feature's values, within each region that has any."""
    own, values = term.definition.terms[0].features[term.index], coded[:, term.index]
    if term.feature.levels is None:
        special = [value for curve in own.curves for value in curve.special]
        groups = number_groups(values, outcomes.volume, special)
    else:
        groups = level_groups(term.feature, values, outcomes.volume)
    size, regions = len(groups.names), [*range(len(own.curves)), FALLBACK]
    cells = Groups(groups.names * len(regions), groups.places)
    if own.leaves:
        cells = Groups(cells.names, own.regions(coded) % len(regions) * size + groups.places)
    tables = [each.in_groups(cells) for each in outcomes.by_class]
    for place, region in enumerate(regions):
        for label, table in zip(labels, tables, strict=True):
            if found := list(filter(None, table[place * size : (place + 1) * size])):
                yield CurveOutcomes(term.name, term.region(region).rule, label, found)
