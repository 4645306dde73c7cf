"""Two models side by side: what changed, and how far that moves a table's scores."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from calm_service.analysis.band_changes import BandChange
from calm_service.analysis.changes import FEW_BANDS, Changes, InputChanges
from calm_service.analysis.movement import Movement
from calm_service.analysis.term_changes import PartChange
from calm_service.definition.terms import Link
from calm_service.errors import quoted
from calm_service.render.document import Bar, Row, Section, as_text
from calm_service.render.estimates import as_json
from calm_service.render.factors import exponential, factor, term_amount, term_size
from calm_service.render.numbers import by_column, column_format, counted, listed, number, percent

_MOST_FEATURES, _MOST_LEVELS = 20, 8
_KINDS = {"number": "a number", "text": "text", "boolean": "a boolean", "numeric_level": "a code"}


def comparison_text(
    changes: Changes, movement: Movement | None, results: Iterable[Section] = ()
) -> str:
    """Make a table of each kind of change, and of the `movement`. The `results` follow."""
    sections = [
        Section(title.capitalize(), "<", [[line] for line in lines])
        for title, lines in _change_lines(changes).items()
        if lines
    ]
    if curves := changes.terms.curves:
        rows: list[Row] = [
            [term_amount(c.largest, changes.unit), f"{c.feature} {c.where}"] for c in curves
        ]
        sections.append(Section("Curves", "><", rows, ["largest move", "where"]))
    if changes.bands:
        sections.append(_bands(changes.bands, changes.unit))
    sections = sections or [Section("No input, region, curve or calibration changed.", "", [])]
    sections += _movement_sections(movement, changes.unit) if movement else []
    return as_text([*sections, *results])


def comparison_json(changes: Changes, movement: Movement | None) -> dict[str, Any]:
    """Give the same to a program, with the numbers unrounded and in the score's unit."""
    return {
        **_change_lines(changes),
        "edited": changes.edited,
        "curves": as_json(changes.terms.curves),
        "bands": as_json(changes.bands),
        "movement": as_json(movement),
    }


def _bands(bands: Sequence[BandChange], unit: Link) -> Section:
    rows: list[Row] = [[*_told_apart(b.old, b.new, unit), b.where] for b in bands[:FEW_BANDS]]
    if hidden := len(bands) - len(rows):
        rows.append(["", "", f"and {hidden:,} more, which --json lists"])
    return Section("Bands", ">><", rows, ["old", "new", "where"])


def _told_apart(old: float, new: float, unit: Link) -> list[str]:
    """Write two values with as many digits as it takes to see the change."""
    words = [term_amount(value, unit) for value in (old, new)]
    for digits in range(5, 18):
        if words[0] == words[1]:
            form = f".{digits}g"
            words = [
                f"×{exponential(v):{form}}" if unit == "log" else f"{v:+{form}}" for v in (old, new)
            ]
    return words


def _change_lines(changes: Changes) -> dict[str, list[str]]:
    return {
        "model": list(_model_lines(changes)),
        "inputs": list(_input_lines(changes.inputs)),
        "regions": list(map(_signed, changes.terms.regions)),
        "pairs": list(map(_signed, changes.terms.pairs)),
    }


def _model_lines(changes: Changes) -> Iterator[str]:
    if changes.edited:
        other = "old" if changes.edited == "new" else "new"
        yield f"the {changes.edited} model was edited from the {other} one"
    for fact in changes.facts:
        was, now = ("none" if value is None else value for value in (fact.old, fact.new))
        yield f"{fact.name}: was {was}, now {now}"
    for start in changes.starts:
        move = term_amount(start.new - start.old, changes.unit)
        reached = number(exponential(start.new) if changes.unit == "log" else start.new)
        yield f"{start.name} moves by {move}, to {reached}"
    if categories := ["(any other)" if c is None else c for c in changes.recalibrated]:
        yield f"calibration differs for {_levels(categories)}"


def _input_lines(inputs: InputChanges) -> Iterator[str]:
    yield from (f"removed {name}" for name in inputs.removed)
    yield from (f"added {name}" for name in inputs.added)
    if inputs.reordered:
        yield "the features are in another order, which matters for arrays"
    for kind in inputs.kinds:
        yield f"{kind.name}: was {_KINDS[kind.old]}, now {_KINDS[kind.new]}"
    for change in inputs.levels:
        for verb, levels in (("loses", change.lost), ("gains", change.gained)):
            if levels:
                yield f"{change.feature} {verb} {counted(len(levels), 'level')}: {_levels(levels)}"


def _signed(change: PartChange) -> str:
    return f"{'+' if change.added else '-'} {change.words}"


def _levels(values: Sequence[Any]) -> str:
    return listed([quoted(value) for value in values], _MOST_LEVELS)


def _movement_sections(movement: Movement, unit: Link) -> Iterator[Section]:
    rows: list[Row] = []
    for name, move in movement.moves.items():
        sizes = [number(move.mean, "+"), number(move.median), number(move.percentile_95)]
        sizes.append(number(move.largest, "+"))
        if unit == "log" and name == "score":
            name = "score, as a factor"
            sizes = list(map(factor, (move.mean, move.median, move.percentile_95, move.largest)))
        rows.append([name, *sizes, str(move.row) if move.largest else ""])
    header = ["", "mean", "median size", "95% within", "largest", "at row"] if rows else []
    note = "" if rows else "The two models predict different things, so no result is compared."
    if movement.flips is not None:
        flipped = sum(movement.flips.values())
        flips = "".join(f"; {count:,} from {flip}" for flip, count in movement.flips.items())
        share = percent(flipped / movement.rows)
        note = f"The class changes for {counted(flipped, 'row')} ({share}){flips}."
    title = f"Moves on {counted(movement.rows, 'row')}, new minus old"
    yield Section(title, "<>>>>>", rows, header, note)
    if rows := [[f"{side} model", by_column(n)] for side, n in movement.unseen.items() if n]:
        yield Section("Unseen levels in those rows", "<<", rows)
    if moved := sorted((f for f in movement.features.items() if f[1]), key=lambda f: -f[1]):
        form = column_format([moved[0][1]])
        rows = [
            [term_size(v, unit, form), Bar(v / moved[0][1]), name]
            for name, v in moved[:_MOST_FEATURES]
        ]
        if hidden := len(moved) - len(rows):
            rows.append(["", "", f"and {counted(hidden, 'more feature')}"])
        yield Section("Mean absolute move of each feature's contribution", "><<", rows)
