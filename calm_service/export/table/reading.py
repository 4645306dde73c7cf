"""A model from the rows of its table."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

from numpy.typing import ArrayLike

from calm_service.data.columns import TableLike
from calm_service.definition.definition import Definition
from calm_service.definition.schema import Feature, Level, Schema
from calm_service.definition.terms import ModelTerms
from calm_service.editing.revision import CodedRows, edited_from, weights_like_the_fit, with_terms
from calm_service.errors import InputError, ModelError, quoted
from calm_service.export.table.bands import read_band
from calm_service.export.table.calibrator import check_unedited
from calm_service.export.table.cells import TableLine, decimal_mark, lines_of_table
from calm_service.export.table.rules import Vocabulary
from calm_service.export.table.settings import TableSettings, read_settings, setting_of
from calm_service.export.table.terms import TermReader
from calm_service.export.table.words import CellError, Words, spelled_level
from calm_service.export.table.writing import pair_keys
from calm_service.scoring.predictor import Predictor, summarize

# Nothing for the intercept, a feature's index, or one of `pair_keys`.
_TermKey: TypeAlias = tuple[int, ...]
# Each term's rows, by output.
_Groups: TypeAlias = dict[_TermKey, list[list[TableLine]]]
_HOW = "edited as a table"


class ImportedTable:
    """The terms that a table's rows spell, and the `original` that it was exported from.

    `load` reads a `.calm` file, and `decimal` is the decimal mark if the user has named it.
    """

    def __init__(
        self,
        lines: Sequence[TableLine],
        load: Callable[[bytes], Predictor],
        decimal: str | None = None,
    ) -> None:
        described, bands = list[TableLine](), list[TableLine]()
        self._calibrator: list[TableLine] = []
        parts = {None: bands, "intercept": bands, "calibrator": self._calibrator}
        for line in lines:
            parts.get(setting_of(line), described).append(line)
        self._settings = settings = read_settings(described, load)
        self.original = settings.original
        groups = _grouped(bands, settings)
        schema = settings.inputs.schema if self.original else _with_levels(settings, groups)
        decimal = decimal or decimal_mark(bands)
        if self.original is not None:
            check_unedited(self._calibrator, self.original, decimal)
        reader = TermReader(settings, schema, decimal)
        terms = _terms(reader, settings, groups)
        try:
            self.definition = Definition(
                replace(settings.inputs, schema=schema), terms, settings.output
            )
            self._bare = Predictor(self.definition)
        except ModelError as error:
            raise InputError(f"the table is no model: {error}") from None

    @classmethod
    def of(cls, table: TableLike, load: Callable[[bytes], Predictor]) -> "ImportedTable":
        """From a table of any kind. One that is already read from a file stays as it is."""
        return table if isinstance(table, cls) else cls(lines_of_table(table), load)

    def predictor(self, X: TableLike = None, weights: ArrayLike | None = None) -> Predictor:
        """The model, summarized on the rows `X` with their `weights` if there are any."""
        definition, digest = self.definition, self._settings.digest
        if X is None and weights is not None:
            raise ModelError("weights need the rows that they belong to")
        if X is not None and self.original is not None:
            weights = weights_like_the_fit(self.original, X, weights)
        rows = None if X is None else CodedRows.of(self.original or self._bare, X, weights)
        if self.original is not None:
            parent = self.original
            if parent.calibrator is not None and not self._calibrator:
                warnings.warn("the table has no (calibrator) rows, so it is left out", stacklevel=3)
                parent = parent.with_calibrator(None, None)
            return with_terms(parent, definition.terms, _HOW, rows)
        if digest or self._calibrator:
            warnings.warn(
                "the table has no (original) rows, so any calibrator, baseline and reason groups "
                f"are lost{'' if rows else ', as is the summary that contributions and drift use'}",
                stacklevel=3,
            )
        provenance = (
            edited_from(None, digest, _HOW) if digest not in ("", self._bare.digest) else None
        )
        summary = summarize(definition, *rows) if rows else None
        return Predictor(replace(definition, summary=summary, provenance=provenance))


def _grouped(lines: Sequence[TableLine], settings: TableSettings) -> _Groups:
    vocabulary = Vocabulary(settings.inputs.schema)
    classes = settings.output.classes if settings.link == "softmax" else ()
    if classes is None:
        raise InputError("the softmax link needs a (classes) row")
    key_of = cache(lambda text: _term_key(text, vocabulary))
    output_of = cache(lambda text: _output(text, classes))
    groups: _Groups = {}
    for line in lines:
        with line.reading("term") as text:
            key = () if setting_of(line) else key_of(text)
        if key not in groups:
            groups[key] = [[] for _ in classes or [None]]
        with line.reading("class") as text:
            groups[key][output_of(text)].append(line)
    if () not in groups:
        raise InputError("the table has no (intercept) row")
    for j, line in enumerate(settings.lines):
        if (j,) not in groups:
            reason = (
                "this feature has no bands; to take its effect away, set their values to 0, "
                "and take it out of every rule and pair, or else fit again without it"
            )
            raise line.fault("rule", reason)
    for outputs in groups.values():
        for label, own in zip(classes, outputs, strict=False):
            if not own:
                first = next(filter(None, outputs))[0]
                raise first.fault(
                    "class", f"this term has no rows for the class {spelled_level(label)}"
                )
    return groups


def _term_key(text: str, vocabulary: Vocabulary) -> _TermKey:
    if not text:
        raise CellError("it needs a feature's name, but is empty")
    words = Words(text, "age, `annual income` or age & plan")
    key = [vocabulary.index(words.name())]
    if words.take("&"):
        key += [vocabulary.index(words.name()), int(words.number()) if words.take("#") else 1]
        if key[0] == key[1]:
            raise CellError("a pair needs two different features")
    words.end()
    return tuple(key)


def _output(text: str, classes: Sequence[Level]) -> int:
    if not classes:
        if text:
            raise CellError("only a model of many classes has a class in each row")
        return 0
    words = Words(text, f"is {spelled_level(classes[0])}")
    words.take("is")
    label = words.level()
    words.end()
    if label not in classes:
        raise CellError(f"the model has no class {quoted(label)}")
    return classes.index(label)


def _with_levels(settings: TableSettings, groups: _Groups) -> Schema:
    """The schema, with each category's levels as its bands name them."""
    schema = list(settings.inputs.schema)
    for j, feature in enumerate(schema):
        if feature.levels is None:
            continue
        levels: dict[Level, None] = {}
        types: set[type] = set()
        for line in groups[j,][0]:
            with line.reading("band") as text:
                own = read_band(text).levels
                types.update(float if type(level) is int else type(level) for level in own)
                if len(types) > 1:
                    raise CellError(
                        "a category's levels are all text in quotes, all numbers, or yes and no"
                    )
            levels.update(dict.fromkeys(own))
        schema[j] = Feature(feature.name, tuple(levels), feature.verbatim)
    return tuple(schema)


def _terms(reader: TermReader, settings: TableSettings, groups: _Groups) -> tuple[ModelTerms, ...]:
    olds: Sequence[ModelTerms | None] = [None] * len(groups[()])
    places: dict[_TermKey, int] = {}
    if settings.original is not None:
        olds = settings.original.definition.terms
        places = {
            key: k for k, key in enumerate(pair_keys(settings.original.definition.terms[0].pairs))
        }
        for key in places.keys() - groups.keys():
            name = " & ".join(quoted(settings.inputs.schema[j].name) for j in key[:2])
            warnings.warn(
                f"the table has no rows for the pair {name}, so it is left out", stacklevel=2
            )
    features = [
        reader.feature(j, groups[j,], [old.features[j] if old else None for old in olds])
        for j in range(len(settings.lines))
    ]
    pairs = []
    for key in sorted(
        (key for key in groups if len(key) > 1), key=lambda key: places.get(key, len(places))
    ):
        own = [old.pairs[places[key]] if old and key in places else None for old in olds]
        pairs.append(reader.pair((key[0], key[1]), groups[key], own))
    return tuple(
        ModelTerms(
            reader.intercept(lines, old.intercept if old else None),
            settings.link,
            [outputs[k] for outputs in features],
            [outputs[k] for outputs in pairs],
        )
        for k, (lines, old) in enumerate(zip(groups[()], olds, strict=True))
    )
