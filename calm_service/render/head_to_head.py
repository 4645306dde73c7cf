"""Two models' losses and swap sets, as tables."""

from collections.abc import Iterator

from calm_service.analysis.paired import HeadToHead, PairedLosses, Swaps
from calm_service.definition.definition import Definition
from calm_service.render.accuracy import left_out_words
from calm_service.render.captions import cutoff_rule
from calm_service.render.document import Row, Section
from calm_service.render.estimates import estimate_cell, figure_words, mean_format
from calm_service.render.numbers import column_format, counted, percent

_MOST_ROW_NUMBERS = 8


def head_to_head_sections(found: HeadToHead, new: Definition) -> Iterator[Section]:
    """Make a table of the losses, one of the swap sets, and one for each column's groups."""
    if found.losses:
        yield _losses(found.losses)
    if found.swaps:
        yield _swap_sets(found.swaps, new)
        for column, groups in found.swaps.by.items():
            rows = [
                [*map(percent, (g.old, g.new, g.swapped_in, g.swapped_out)), f"{g.rows:,}", g.name]
                for g in groups
            ]
            header = ["old approves", "new approves", "swapped in", "swapped out", "rows", column]
            yield Section(f"Swaps by {column}", ">>>>><", rows, header)


def _losses(losses: PairedLosses) -> Section:
    rows: list[Row] = []
    for name, each in losses.measures.items():
        form = column_format([each.old, each.new])
        ends = "+" + column_format([10 * end for end in vars(each.difference).values()])
        values = (figure_words(value, form) for value in (each.old, each.new))
        rows.append([name, *values, estimate_cell(each.difference, ends)])
    notes = ["These rows do not show that either model's loss is lower."]
    if losses.better:
        notes = [f"The {losses.better} model's loss is lower, by more than chance would give."]
    if sides := " and the ".join(losses.in_sample):
        notes.append(f"The {sides} model was fitted on them, which flatters it.")
    if "deviance" in losses.measures:
        notes.append(f"Deviance: {losses.deviance}.")
    if losses.left_out:
        notes.append(f"Left out: {left_out_words(losses.left_out)}.")
    header = ["", "old", "new", "new minus old (95% interval)"]
    return Section(
        f"Losses on {counted(losses.rows, 'row')}", "<>><", rows, header, " ".join(notes)
    )


def _swap_sets(swaps: Swaps, new: Definition) -> Section:
    means = [each.actual.value for each in swaps.sets.values() if each.actual]
    form = mean_format(means, new.classes is not None)
    rows: list[Row] = []
    for name, each in swaps.sets.items():
        numbers = each.row_numbers or []
        listed = ", ".join(map(str, numbers[:_MOST_ROW_NUMBERS]))
        listed += ", …" * (len(numbers) > _MOST_ROW_NUMBERS)
        actual = estimate_cell(each.actual, form) if each.actual else ""
        rows.append([name, f"{each.rows:,}", percent(each.share), actual, listed])
    header = ["", "rows", "share", "actual (95% interval)" if means else "", "which rows"]
    note = f"{cutoff_rule(swaps.cutoff, new)} Only the new model approves a row that is swapped in."
    return Section("Swaps at the cut-off", "<>><<", rows, header, note)
