"""A model, here or on a worker, as a function from an Arrow table to the score columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service.errors import CalmError, InputError, quoted
from calm_service.model.schema import Level, Schema
from calm_service.model.wording import FALLBACK_WORDS, describe_rule
from calm_service.scoring.model import Model
from calm_service.scoring.scores import Direction, Reasons, Scores, check_reasons
from calm_service.tables.columns import folded
from calm_service.tables.text_arrays import text_array

if TYPE_CHECKING:
    from calm_service.client import Client


@dataclass(frozen=True)
class Request:
    """The arguments of `score_batch`."""

    contributions: bool = False
    reasons: int = 0
    direction: Direction = "up"
    strict: bool = False

    def __post_init__(self) -> None:
        check_reasons(self.reasons, self.direction)


@dataclass(frozen=True)
class Scorer:
    score: Callable[[pa.Table], Scores]
    request: Request
    schema: Schema
    input_names: tuple[str, ...]
    classes: Sequence[Level] | None
    regions: Sequence[Sequence[str]]
    """Each feature's regions, in words."""
    unlearned: Sequence[bool]
    """For each feature, whether `strict` refuses a missing value."""
    identity: str
    """Changes with whatever decides a result, the calibrator included."""

    @classmethod
    def local(cls, model: Model, request: Request) -> "Scorer":
        terms = model.terms()
        return cls(
            partial(model.score_batch, **asdict(request)),
            request,
            model.schema,
            model.input_names,
            model.classes,
            [[describe_rule(leaf.rule, model.schema) for leaf in f.leaves] for f in terms.features],
            [not learned for learned in terms.learned_missing()],
            f"{model._checksum()} {model.calibrator_revision}",
        )

    @classmethod
    def remote(cls, client: "Client", name: str, request: Request) -> "Scorer":
        info = client.describe(name)

        def score(table: pa.Table) -> Scores:
            scores = client.score_batch(name, table, version=info.version, **asdict(request))
            # A reply does not say which calibrator is in the model's file.
            now = client.describe(name, version=info.version) if info.classes else info
            if (scores.digest, now.checksum) != (info.digest, info.checksum):
                raise CalmError(f"the worker's {quoted(name)} changed during the job: run it again")
            return scores

        identity = f"{info.checksum} {info.calibrator_revision}"
        return cls(
            score,
            request,
            info.schema,
            info.input_names,
            info.classes,
            info.regions,
            tuple(not learned for learned in info.learned_missing),
            identity,
        )

    def columns(self, scores: Scores) -> dict[str, pa.Array]:
        """The output columns, named as `Scores` names its fields."""
        columns = {"prediction": self._prediction(scores), "score": _wrapped(scores.score)}
        if scores.probability is not None:
            columns["probability"] = _wrapped(scores.probability)
        columns["flags"] = _wrapped(scores.flags)
        if scores.contributions is not None:
            for feature, amounts in zip(self.schema, scores.contributions.T, strict=True):
                columns[f"contribution_{feature.name}"] = _wrapped(amounts)
        if scores.reasons is not None:
            columns.update(self._reasons(scores.reasons))
        return columns

    def output_schema(self, beside: Sequence[str]) -> pa.Schema:
        """The score columns, which must not take the name of any that they stand `beside`."""
        nothing = pa.table(dict.fromkeys(self.input_names, text_array([])))
        columns = self.columns(self.score(nothing))
        check_no_clash(beside, columns)
        return pa.schema([(name, column.type) for name, column in columns.items()])

    def _prediction(self, scores: Scores) -> pa.Array:
        if self.classes is None:
            return _wrapped(scores.score)  # The same numbers, which need not be held twice.
        labels = np.array(self.classes)
        if labels.dtype.kind in "biuf":
            return _wrapped(scores.prediction.astype(labels.dtype, copy=False))
        is_second = (scores.prediction == self.classes[1]).view(np.int8)
        return text_array(list(map(str, self.classes))).take(_wrapped(is_second))

    def _reasons(self, reasons: Reasons) -> dict[str, pa.Array]:
        features = text_array([feature.name for feature in self.schema])
        # Each feature's fallback, whose index is −1, comes just before its regions.
        words = [(FALLBACK_WORDS, *(each or ["always"])) for each in self.regions]
        regions = text_array([text for each in words for text in each])
        first = np.cumsum([1, *map(len, words)])
        columns = {}
        for rank, feature in enumerate(reasons.feature.T):
            region = first[feature] + reasons.region[:, rank]
            columns[f"reason_{rank + 1}_feature"] = features.take(_wrapped(feature))
            columns[f"reason_{rank + 1}_region"] = regions.take(_wrapped(region))
            columns[f"reason_{rank + 1}_amount"] = _wrapped(reasons.amount[:, rank])
        return columns


def check_no_clash(inputs: Iterable[str], added: Iterable[str]) -> None:
    taken = set(map(folded, added))
    for name in inputs:
        if folded(name) in taken:
            raise InputError(f"the input's column {quoted(name)} has a score column's name")


def _wrapped(values: NDArray[Any]) -> pa.Array:
    """As `pyarrow.array`, which would import pandas."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [None, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
