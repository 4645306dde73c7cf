"""The rows of a table that describe the model: its features, link, classes and original."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast, get_args

from calm_service.definition.inputs import Inputs
from calm_service.definition.output import Output
from calm_service.definition.schema import Feature, Level
from calm_service.definition.terms import Link
from calm_service.errors import InputError, ModelError, quoted
from calm_service.export.table.cells import TableLine
from calm_service.export.table.original import DAMAGED, unpacked
from calm_service.export.table.points import BandScale, FactorScale, PointScale
from calm_service.export.table.words import CellError, Words
from calm_service.export.table.writing import DIRECTIONS
from calm_service.scoring.predictor import Predictor

T = TypeVar("T")

_SINGLE = ("link", "classes", "target", "offset", "exposure", "points", "digest")
_KNOWN = (*_SINGLE, "feature", "original")
_FIXED = "only bands, rules and values can be edited, unless the (original) rows are deleted"


@dataclass(frozen=True)
class TableSettings:
    """Without an `original`, each category of `inputs` has no levels yet.

    `lines` are the features' own rows, and `digest` is that of the model that was exported.
    """

    inputs: Inputs
    directions: list[int]
    lines: list[TableLine]
    link: Link
    output: Output
    scale: BandScale | None
    digest: str
    original: Predictor | None


def setting_of(line: TableLine) -> str | None:
    """The name in a row's `(name)`, or `None` for a band's row."""
    match = re.fullmatch(r"\(\s*(\w+)\s*\)", line.text("term").lower())
    return match[1] if match else None


def read_settings(lines: Sequence[TableLine], load: Callable[[bytes], Predictor]) -> TableSettings:
    """`load` reads a `.calm` file."""
    rows: dict[str, list[TableLine]] = {name: [] for name in _KNOWN}
    for line in lines:
        if (name := setting_of(line)) not in rows:
            raise line.fault("term", f"{quoted(line.text('term'))} is no term and no setting")
        if name in _SINGLE and rows[name]:
            raise line.fault("term", f"it repeats {rows[name][0].place('term')}")
        rows[name].append(line)
    for needed in ("link", "feature"):
        if not rows[needed]:
            raise InputError(f"the table has no ({needed}) row: is its end, or a sheet, cut off?")

    def single(name: str, read: Callable[[str], T]) -> T | None:
        for line in rows[name]:
            with line.reading("band") as text:
                return read(text)
        return None

    own = _in_order(rows["feature"])
    features, directions = zip(*map(_feature, own), strict=True)
    link, classes = cast(Link, single("link", _link)), single("classes", _classes)
    target, offset, exposure = (single(role, _name) for role in ("target", "offset", "exposure"))
    points = single("points", PointScale.read)
    if points and link != "logit":
        raise rows["points"][0].fault("band", "points need the logit link")
    with own[-1].reading("rule"):
        inputs, output, original = Inputs(features, offset, exposure), Output(classes, target), None
    if chunks := _in_order(rows["original"]):
        with chunks[0].reading("band"):
            file, scale = unpacked([line.text("band") for line in chunks])
            try:
                original = load(file)
            except (InputError, ModelError) as error:
                raise CellError(f"{DAMAGED} ({error})") from None
        was = original.definition
        for line, feature, old in zip(own, features, was.schema, strict=False):
            if feature != Feature(old.name, old.levels and (), old.verbatim):
                raise line.fault(
                    "rule", f"this feature was {quoted(old.name)}, or of another kind; {_FIXED}"
                )
        for name, now, then in (
            ("feature", len(features), len(was.schema)),
            ("link", link, was.link),
            ("classes", output.classes, was.classes),
            ("target", target, was.target),
            ("offset", offset, was.inputs.offset),
            ("exposure", exposure, was.inputs.exposure),
            ("points", points.spelled() if points else "", scale),
        ):
            if now != then:
                if rows[name] and name != "feature":
                    raise rows[name][0].fault(
                        "band", f"it was {quoted(then or 'absent')}; {_FIXED}"
                    )
                raise InputError(f"a ({name}) row was added or deleted; {_FIXED}")
        inputs, output = was.inputs, was.output
    digest = single("digest", lambda text: text.lower().removeprefix("sha256").strip()) or ""
    beside = FactorScale() if link == "log" else points
    return TableSettings(inputs, list(directions), own, link, output, beside, digest, original)


def _in_order(lines: Sequence[TableLine]) -> list[TableLine]:
    """By the numbers in their value cells, so that sorting a sheet changes nothing."""
    return sorted(lines, key=lambda line: line.number("value", None) or 0.0)


def _feature(line: TableLine) -> tuple[Feature, int]:
    with line.reading("rule") as text:
        name = _name(text)
    with line.reading("band") as text:
        words = Words(text, "number, increasing number or category")
        direction = next((way for way, word in DIRECTIONS.items() if words.take(word)), 0)
        verbatim = words.take("verbatim")
        is_category = words.take("category")
        if not is_category and not words.take("number"):
            raise words.slip()
        words.end()
    return Feature(name, () if is_category else None, verbatim), direction


def _name(text: str) -> str:
    words = Words(text, "age or `annual income`")
    name = words.name()
    words.end()
    return name


def _link(text: str) -> str:
    if text.lower() not in get_args(Link):
        raise CellError(f"the link is identity, log, logit or softmax, not {quoted(text)}")
    return text.lower()


def _classes(text: str) -> tuple[Level, ...] | None:
    words = Words(text, "is 'good' or 'bad'")
    words.take("is")
    classes = words.levels()
    words.end()
    return Output(classes).classes
