"""One pass of a table through the kernel: pieces in, outputs filled, odd values counted."""

import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service import _kernels
from calm_service.errors import InputError, InputWarning, quoted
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

_FLOAT64, _BYTE = np.dtype(np.float64), np.dtype(np.uint8)
_LARGEST = np.finfo(np.float64).max


class Scorer:
    """A compiled model. It is shared by all the `Model`s that differ only in their calibrator."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.names = tuple(feature.name for feature in definition.schema)
        self.kernel = _kernels.Scorer(definition.terms, definition.schema)
        self.unlearned = [not learned for learned in definition.terms.learned_missing()]
        labels = np.array(definition.classes or ())
        self.label_type = labels.dtype if definition.classes else None
        self._label_bytes = labels.tobytes()
        most_rows = 16 if definition.logit_source is None else 0
        self._few_rows = {(rows + 1, len(self.names)) for rows in range(most_rows)}

    @cached_property
    def digest(self) -> str:
        return codec.digest(self.definition)

    def warn(self, missing: Counts, unseen: Counts) -> None:
        """Warn a `Model` method's caller of the counted values that the model has not learned."""
        parts = [f"{count} unseen in {quoted(name)}" for name, count in unseen.items()]
        for name, unlearned in zip(self.names, self.unlearned, strict=True) if missing else ():
            if unlearned and name in missing:
                parts.append(f"{missing[name]} missing in {quoted(name)}")
        if parts:
            message = f"values that the model has not learned took a default: {', '.join(parts)}"
            warnings.warn(message, InputWarning, stacklevel=3)

    def few_plain_scores(self, X: TableLike) -> Floats | None:
        """The raw scores of a few float64 rows with nothing odd in them, by the shortest way."""
        if type(X) is np.ndarray and X.shape in self._few_rows and X.dtype == _FLOAT64:
            score = np.empty(len(X))
            if not self.kernel.score(X, 0, score):
                return score
        return None

    def select(
        self, X: TableLike, names: tuple[str, ...], spare: int = 0
    ) -> tuple[int, Selection | WholeBatch]:
        """As `select_columns`, in the form that is quickest to `run`."""
        if self.definition.logit_source is None and (batch := whole_batch(X, names)):
            return len(X), batch
        return select_columns(X, names, spare)

    def reason_outputs(self, k: int, direction: str, rows: int) -> ReasonOutputs:
        if k > len(self.names):
            raise InputError(f"reasons must be from 0 to {len(self.names)}, but is {k}")
        shape = (int(k), rows)
        return direction, np.empty(shape, np.int32), np.empty(shape, np.int32), np.empty(shape)

    def run(
        self,
        rows: int,
        columns: Selection | WholeBatch,
        names: tuple[str, ...],
        calibration: Calibration | None = None,
        strict: bool = False,
        score: Floats | None = None,
        flags: NDArray[np.uint8] | None = None,
        probability: Floats | None = None,
        labels: NDArray[Any] | None = None,
        contributions: Floats | None = None,
        reasons: ReasonOutputs | None = None,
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
        classes = None if labels is None else (self._label_bytes, labels.view(_BYTE))
        outputs = score, flags, probability, classes, calibration, contributions, reasons
        for span, piece in parts:
            tallies = self.kernel.score(piece, span.start, *outputs)
            for j, missing_rows, unseen_rows, unreadable in tallies:
                # For a calibrator's further column, the pooled line is what has been learned.
                is_feature = j < len(self.names)
                if is_feature and (unreadable or (strict and (unseen_rows or self.unlearned[j]))):
                    refused = self.unlearned if strict else None
                    sources = columns.sources() if isinstance(columns, WholeBatch) else columns
                    raise next(problems(rows, sources, self.definition.schema, refused))
                for counts, count in ((missing, missing_rows), (unseen, unseen_rows)):
                    if count:
                        counts[names[j]] = counts.get(names[j], 0) + count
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
