"""Two models side by side: what changed, and how far that moves a table's scores."""

from dataclasses import dataclass

import numpy as np

from calm_service.model.arrays import Floats
from calm_service.views.changes import Changes
from calm_service.views.document import Bar, Row, Section
from calm_service.views.numbers import by_column, column_format, counted, number, percent

_MOST_FEATURES = 20


@dataclass(frozen=True)
class Move:
    """`mean` and `largest` are new minus old; the others are sizes. `row` counts from 1."""

    mean: float
    median: float
    percentile_95: float
    largest: float
    row: int

    @classmethod
    def between(cls, old: Floats, new: Floats) -> "Move":
        moves = new - old
        median, high = np.quantile(np.abs(moves), [0.5, 0.95]).tolist()
        at = int(np.argmax(np.abs(moves)))
        return cls(float(moves.mean()), median, high, float(moves[at]), at + 1)


@dataclass(frozen=True)
class Movement:
    """`flips` counts rows by "OLD to NEW" class. `features` has each term's mean absolute move.

    `unseen` has `Scores.unseen` for the "old" and the "new" model.
    """

    rows: int
    moves: dict[str, Move]
    flips: dict[str, int] | None
    features: dict[str, float]
    unseen: dict[str, dict[str, int]]


def comparison_sections(changes: Changes, movement: Movement | None) -> list[Section]:
    lists = {"Model": changes.model, "Inputs": changes.inputs, "Regions": changes.regions}
    sections = [
        Section(title, "<", [[c] for c in lines]) for title, lines in lists.items() if lines
    ]
    if changes.curves:
        rows: list[Row] = [
            [number(c.largest, "+"), f"{c.feature} {c.where}"] for c in changes.curves
        ]
        sections.append(Section("Curves", "><", rows, ["largest move", "where"]))
    sections = sections or [Section("No input, region, curve or calibration changed.", "", [])]
    return sections if movement is None else [*sections, *_movement_sections(movement)]


def _movement_sections(movement: Movement) -> list[Section]:
    rows: list[Row] = []
    for name, move in movement.moves.items():
        sizes = [number(move.mean, "+"), number(move.median), number(move.percentile_95)]
        rows.append(
            [name, *sizes, number(move.largest, "+"), str(move.row) if move.largest else ""]
        )
    header = ["", "mean", "median size", "95% within", "largest", "at row"]
    title, note = f"Moves on {counted(movement.rows, 'row')}, new minus old", ""
    if movement.flips is not None:
        flipped = sum(movement.flips.values())
        note = (
            f"The class changes for {counted(flipped, 'row')} ({percent(flipped / movement.rows)})"
        )
        note += "".join(f"; {count:,} from {flip}" for flip, count in movement.flips.items()) + "."
    sections = [Section(title, "<>>>>>", rows, header, note)]
    if rows := [[f"{side} model", by_column(n)] for side, n in movement.unseen.items() if n]:
        sections.append(Section("Unseen levels in those rows", "<<", rows))
    moved = sorted((f for f in movement.features.items() if f[1]), key=lambda f: -f[1])
    if moved:
        form = column_format([moved[0][1]])
        rows = [[format(v, form), Bar(v / moved[0][1]), name] for name, v in moved[:_MOST_FEATURES]]
        if hidden := len(moved) - len(rows):
            rows.append(["", "", f"and {counted(hidden, 'more feature')}"])
        sections.append(Section("Mean absolute move of each feature's term", "><<", rows))
    return sections
