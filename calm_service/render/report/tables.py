"""The report's tables of figures."""

from collections.abc import Mapping, Sequence

from calm_service.analysis.accuracy import Measures
from calm_service.analysis.drift import SOME_SHIFT
from calm_service.analysis.outcomes import GroupOutcome
from calm_service.analysis.performance import OutputPerformance
from calm_service.analysis.reason_rates import ReasonRates
from calm_service.analysis.segments import Approvals, Segment
from calm_service.render.document import Bar, Row, Section
from calm_service.render.estimates import (
    UNDEFINED,
    estimate_cell,
    figure_words,
    mean_format,
    measure_format,
)
from calm_service.render.numbers import counted, percent

_MAIN_MEASURES = ("AUC", "Gini", "KS", "lift", "deviance")


def measure_table(stages: Mapping[str, Measures]) -> Section:
    """Give each measure a row, and each set of predictions a column."""
    rows: list[Row] = []
    for name in dict.fromkeys(name for measures in stages.values() for name in measures):
        found = [measures.get(name) for measures in stages.values()]
        form = measure_format(name, [each.value for each in found if each])
        rows.append([name, *(estimate_cell(each, form) for each in found)])
    return Section("Measures", "<" + ">" * len(stages), rows, ["", *stages])


def ranking_table(title: str, heading: str, groups: Sequence[tuple[str, Measures]]) -> Section:
    """Give each group a row, and each of the main measures a column."""
    names = [name for name in _MAIN_MEASURES if any(name in measures for _, measures in groups)]
    forms = [measure_format(n, [m[n].value for _, m in groups if n in m]) for n in names]
    rows: list[Row] = [
        [group, *map(estimate_cell, map(measures.get, names), forms)] for group, measures in groups
    ]
    return Section(title, "<" + ">" * len(names), rows, [heading, *names])


def outcome_table(
    title: str, heading: str, groups: Sequence[tuple[str, GroupOutcome]], are_shares: bool
) -> Section:
    """List each group's expected and actual mean. A star marks one that is off."""
    form = mean_format((group.expected for _, group in groups), are_shares)
    rows: list[Row] = [
        [
            name + " *" * group.is_off,
            f"{group.rows:,}",
            figure_words(group.expected, form),
            estimate_cell(group.actual, form),
            estimate_cell(group.ratio, ".2f"),
        ]
        for name, group in groups
    ]
    return Section(title, "<>>>>", rows, [heading, "rows", "expected", "actual", "A/E"])


def decile_table(output: OutputPerformance, are_shares: bool) -> Section:
    """List the deciles, each with its lift where outcomes have one, and then all the rows."""
    groups = [*output.deciles, output.overall]
    table = outcome_table("By decile", "decile", [(g.name, g) for g in groups], are_shares)
    if "lift" not in output.measures:
        return table
    lifts = (f"{group.actual.value / output.overall.actual.value:.2f}" for group in groups)
    rows = [[*row, lift] for row, lift in zip(table.rows, lifts, strict=True)]
    return Section(table.title, table.align + ">", rows, [*table.header, "lift"])


def population_table(column: str, segments: Sequence[Segment], are_shares: bool) -> Section:
    """List each segment's size, its mean prediction if there is one output, and its drift."""
    means = [segment.predicted[0] for segment in segments]
    form = mean_format(means, are_shares)
    header = [column, "rows", "share"]
    cells = [
        [segment.name for segment in segments],
        [f"{segment.rows:,}" for segment in segments],
        [percent(segment.share) for segment in segments],
    ]
    if len(segments[0].predicted) == 1:
        header.append("mean prediction")
        cells.append([figure_words(mean, form) for mean in means])
    if drifts := [segment.score_drift for segment in segments if segment.score_drift]:
        header.append("score PSI")
        cells.append(
            [
                ("({:.3f})" if SOME_SHIFT <= d.index < d.chance else "{:.3f}").format(d.index)
                for d in drifts
            ]
        )
    note = (
        "PSI is against all the training rows. In brackets, so few rows could reach it by chance."
    )
    rows = list(zip(*cells, strict=True))
    return Section("Rows", "<" + ">" * (len(header) - 1), rows, header, note if drifts else "")


def approval_table(
    heading: str, groups: Sequence[tuple[str, Approvals]], are_shares: bool
) -> Section:
    """List each group's approval rate, and the actual mean on each side of the cut-off."""
    sides = [[found.approved, found.declined] for _, found in groups]
    form = mean_format((side.actual.value for two in sides for side in two if side), are_shares)
    header, note = [heading, "approved"], ""
    rows = [[name, estimate_cell(found.rate, ".1%")] for name, found in groups]
    if len(groups) > 1:
        header.append("ratio")
        note = "The ratio is to the highest rate of any group with 2% of the rows."
        for row, (_, found) in zip(rows, groups, strict=True):
            row.append(estimate_cell(found.relative, ".2f"))
    if any(map(any, sides)):
        header += ["actual if approved", "actual if declined"]
        for row, two in zip(rows, sides, strict=True):
            row += [estimate_cell(side.actual, form) if side else UNDEFINED for side in two]
    return Section("Approvals", "<" + ">" * (len(header) - 1), rows, header, note)


def reason_section(rates: ReasonRates, has_cutoff: bool, has_many_classes: bool) -> Section:
    """List the reasons, with the most often given first."""
    title = f"Reasons in {counted(rates.rows, 'declined row' if has_cutoff else 'row')}"
    if not rates.rows:
        return Section(title, "", [], note="Every row is approved.")
    rows: list[Row] = [
        [percent(rate.first), percent(rate.given), Bar(min(rate.given, 1)), rate.name]
        for rate in rates.reasons
        if rate.given
    ]
    score = "the predicted class's score" if has_many_classes else "its score"
    note = (
        f"Each row is given up to {counted(rates.count, 'reason')}: the contributions that most "
        f"{'raise' if rates.direction == 'up' else 'lower'} {score}."
    )
    if rates.none:
        note += f" {percent(rates.none)} of the rows have none."
    if never := [rate.name for rate in rates.reasons if not rate.given]:
        note += f" Never given: {', '.join(never)}."
    return Section(title, ">><<", rows, ["first", "given", "", "reason"], note)
