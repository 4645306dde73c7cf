"""One pass of a table through the kernel: pieces in, outputs filled, odd values counted."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service import _kernels
from calm_service.errors import InputError, quoted
from calm_service.model.arrays import Floats
from calm_service.model.definition import Definition
from calm_service.storage import codec
from calm_service.tables.batches import WholeBatch, whole_batch
from calm_service.tables.buffers import pieces
from calm_service.tables.coding import problems
from calm_service.tables.columns import Selection, TableLike, select_columns

Counts: TypeAlias = dict[str, int]
Calibration: TypeAlias = tuple[_kernels.Calibrator, int | None]
"""A compiled calibrator, and the index of its category among the columns."""
ReasonOutputs: TypeAlias = tuple[str, NDArray[np.int32], NDArray[np.int32], Floats]

_FLOAT64 = np.dtype(np.float64)
_LARGEST = np.finfo(np.float64).max


class Scorer:
    """A compiled model. It is shared by all the `Model`s that differ only in their calibrator."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.names = tuple(feature.name for feature in definition.schema)
        self.kernel = _kernels.Scorer(definition.terms, definition.schema)
        self.unlearned = [not learned for learned in definition.terms.learned_missing()]
        self.labels = None if definition.classes is None else np.array(definition.classes)
        self._is_logit = definition.terms.link == "logit"
        most_rows = 16 if definition.logit_source is None else 0
        self._few_rows = {(rows + 1, len(self.names)) for rows in range(most_rows)}

    @cached_property
    def digest(self) -> str:
        return codec.digest(self.definition)

    def describe_unlearned(self, missing: Counts, unseen: Counts) -> str:
        """A warning about the counted values that the model has not learned, if there are any."""
        parts = [f"{count} unseen in {quoted(name)}" for name, count in unseen.items()]
        for name, unlearned in zip(self.names, self.unlearned, strict=True):
            if unlearned and name in missing:
                parts.append(f"{missing[name]} missing in {quoted(name)}")
        listing = ", ".join(parts)
        return listing and f"values that the model has not learned took a default: {listing}"

    def few_plain_scores(self, X: TableLike) -> Floats | None:
        """The raw scores of a few float64 rows with nothing odd in them, by the shortest way."""
        if type(X) is np.ndarray and X.shape in self._few_rows and X.dtype == _FLOAT64:
            score, flags = np.empty(len(X)), np.zeros(len(X), np.uint8)
            if not self.kernel.score(X, score, flags, None, None, None, None):
                return score
        return None

    def select(
        self, X: TableLike, names: tuple[str, ...], spare: int = 0
    ) -> tuple[int, Selection | WholeBatch]:
        """As `select_columns`, in the form that is quickest to `run`."""
        if self.definition.logit_source is None and (batch := whole_batch(X, names)):
            return len(X), batch
        return select_columns(X, names, spare)

    def run(
        self,
        rows: int,
        columns: Selection | WholeBatch,
        names: tuple[str, ...],
        *,
        score: Floats | None = None,
        flags: NDArray[np.uint8] | None = None,
        probability: Floats | None = None,
        labels: NDArray[Any] | None = None,
        calibration: Calibration | None = None,
        contributions: Floats | None = None,
        reasons: ReasonOutputs | None = None,
        strict: bool = False,
    ) -> tuple[Counts, Counts]:
        """Fill the outputs that are given, and count missing values and unseen levels.

        Matrices among the outputs have a column for each row of the table.
        """
        missing: Counts = {}
        unseen: Counts = {}
        parts = (
            [(slice(0, rows), columns.view)]
            if isinstance(columns, WholeBatch)
            else pieces(rows, columns, names)
        )
        if self.definition.logit_source is not None:
            parts = self._with_finite_logits(parts)
        for span, piece in parts:
            length = span.stop - span.start
            sums = np.empty(length) if score is None else score[span]
            chances = None if probability is None else probability[span]
            if chances is None and labels is not None:
                chances = np.empty(length)
            tallies = self.kernel.score(
                piece,
                sums,
                np.zeros(length, np.uint8) if flags is None else flags[span],
                chances if self._is_logit else None,
                calibration,
                None if contributions is None else contributions[:, span],
                reasons and (reasons[0], *(out[:, span] for out in reasons[1:])),  # type: ignore[arg-type]
            )
            for j, missing_rows, unseen_rows, unreadable in tallies:
                if unreadable or (strict and (unseen_rows or self.unlearned[j])):
                    refused = self.unlearned if strict else None
                    sources = columns.sources() if isinstance(columns, WholeBatch) else columns
                    raise next(problems(rows, sources, self.definition.schema, refused))
                for counts, count in ((missing, missing_rows), (unseen, unseen_rows)):
                    if count:
                        counts[names[j]] = counts.get(names[j], 0) + count
            if chances is not None and not self._is_logit:
                sums.clip(0.0, 1.0, out=chances)
            if labels is not None and self.labels is not None and chances is not None:
                self.labels.take(chances > 0.5, out=labels[span], mode="clip")
        return missing, unseen

    def _with_finite_logits(
        self, parts: Iterable[tuple[slice, Any]]
    ) -> Iterable[tuple[slice, Any]]:
        """Another model's logit has no average to stand in for it, and no curve's end."""
        coder = _kernels.Coder(self.definition.schema[0])
        for span, piece in parts:
            first, *rest = piece.T if isinstance(piece, np.ndarray) else piece
            logits = np.empty(span.stop - span.start)
            if len(coder.read(first, logits)):
                yield span, piece  # The kernel reports the text that is no number.
            elif np.isnan(logits).any():
                row, name = span.start + int(np.isnan(logits).argmax()), self.names[0]
                raise InputError(f"{quoted(name)} needs a number, but is missing", row, name)
            else:
                yield span, (logits.clip(-_LARGEST, _LARGEST, out=logits), *rest)
