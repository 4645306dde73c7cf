"""A model, here or on a worker, as a function from an Arrow table to the score columns."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service.data.coding import Role, bad_rows
from calm_service.data.columns import folded
from calm_service.data.text_arrays import text_array
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Feature, Schema
from calm_service.definition.wording import FALLBACK_WORDS, describe_rule
from calm_service.errors import CalmError, InputError, quoted
from calm_service.model import Model
from calm_service.scoring.scores import Options, Reasons, Scores, check_reasons

if TYPE_CHECKING:
    from calm_service.client import Client
    from calm_service.protocol.description import ModelInfo


@dataclass(frozen=True)
class Scorer:
    score: Callable[[pa.Table], Scores]
    bad_rows: Callable[[pa.Table], list[InputError]]
    """The first fault of each row that `score` refuses."""
    request: Options
    model: "Model | ModelInfo"
    inputs: Schema
    """The features, the offset and the exposure. A calibrator's own column is not among them."""
    regions: Sequence[Sequence[str] | None]
    """For each of the model's reasons, its regions in words. `None` for a group."""
    identity: str
    """Changes with whatever decides a result, the calibrator included."""

    @classmethod
    def local(cls, model: Model, request: Options) -> "Scorer":
        check_reasons(request.reasons, request.direction)
        definition = model.definition
        terms = definition.terms[0].features  # Every class has the same regions.
        regions = [
            None
            if reason in definition.reason_groups
            else [
                describe_rule(leaf.rule, model.schema, definition.summary)
                for leaf in terms[reason.features[0]].leaves
            ]
            for reason in definition.reasons
        ]
        return cls(
            partial(model.score_batch, **request._asdict()),
            partial(model.bad_rows, strict=request.strict),
            request,
            model,
            definition.inputs.columns,
            regions,
            f"{model.checksum} {model.calibrator_revision}",
        )

    @classmethod
    def remote(cls, client: "Client", name: str, request: Options) -> "Scorer":
        check_reasons(request.reasons, request.direction)
        info = client.describe(name)
        can_be_calibrated = info.link != "identity"

        def score(table: pa.Table) -> Scores:
            scores = client.score_batch(name, table, version=info.version, **request._asdict())
            # A reply does not say which calibrator is in the model's file.
            now = client.describe(name, version=info.version) if can_be_calibrated else info
            if (scores.digest, now.checksum) != (info.digest, info.checksum):
                raise CalmError(f"the worker's {quoted(name)} changed during the job: run it again")
            return scores

        further: dict[str | None, Role] = {info.offset: "offset", info.exposure: "exposure"}
        further.pop(None, None)
        inputs = (*info.schema, *(Feature(str(name)) for name in further))
        own: Role = "feature" if info.logit_source is None else "logit"
        roles = [own] * len(info.schema) + list(further.values())
        unlearned = [not learned for learned in info.learned_missing] + [True] * len(further)
        regions = dict(zip(info.feature_names, info.regions, strict=True))
        return cls(
            score,
            partial(
                bad_rows,
                schema=inputs,
                unlearned=unlearned if request.strict else None,
                roles=roles,
            ),
            request,
            info,
            inputs,
            list(map(regions.get, info.reason_names)),
            f"{info.checksum} {info.calibrator_revision}",
        )

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.model.input_names

    def columns(self, scores: Scores) -> dict[str, pa.Array]:
        """The output columns, named as `Scores` names its fields."""
        return dict(self._named_columns(scores))

    def output_schema(self, beside: Sequence[str]) -> pa.Schema:
        """The score columns, which must not take the name of any that they stand `beside`."""
        nothing = pa.table(dict.fromkeys(self.input_names, text_array([])))
        fields = [(name, column.type) for name, column in self._named_columns(self.score(nothing))]
        for name, count in Counter(name for name, _ in fields).items():
            if count > 1:
                raise InputError(f"two score columns would be named {quoted(name)}")
        check_no_clash(beside, dict(fields))
        return pa.schema(fields)

    def _named_columns(self, scores: Scores) -> Iterator[tuple[str, pa.Array]]:
        yield "prediction", self._prediction(scores)
        yield from self._by_class("score", scores.score)
        if scores.probability is not None:
            yield from self._by_class("probability", scores.probability)
        yield "flags", _wrapped(scores.flags)
        if scores.contributions is not None:
            for index, name in enumerate(self.model.feature_names):
                yield from self._by_class(f"contribution_{name}", scores.contributions[:, index])
        if scores.term_values is not None:
            for index, name in enumerate(self.model.term_names):
                yield from self._by_class(f"term_{name}", scores.term_values[:, index])
        if scores.reasons is not None:
            yield from self._reasons(scores.reasons)

    def _by_class(self, name: str, values: Floats) -> Iterator[tuple[str, pa.Array]]:
        if values.ndim == 1:
            yield name, _wrapped(values)
        else:
            for label, column in zip(self.model.classes or (), values.T, strict=True):
                yield f"{name}_{label}", _wrapped(column)

    def _prediction(self, scores: Scores) -> pa.Array:
        if (classes := self.model.classes) is None:
            # Under the identity link they are the same numbers, which need not be held twice.
            return _wrapped(scores.score if self.model.link == "identity" else scores.prediction)
        labels = np.array(classes)
        if labels.dtype.kind in "biuf":
            return _wrapped(scores.prediction.astype(labels.dtype, copy=False))
        indexes = np.zeros(len(scores), np.int32)
        for index, label in enumerate(classes[1:], 1):
            indexes += (scores.prediction == label) * np.int32(index)
        return text_array(list(map(str, classes))).take(_wrapped(indexes))

    def _reasons(self, reasons: Reasons) -> Iterator[tuple[str, pa.Array]]:
        names = text_array(self.model.reason_names)
        # Each feature's fallback, whose index is −1, comes just before its regions.
        words = [(FALLBACK_WORDS, *(each or ["always"])) for each in self.regions]
        regions = text_array([text for each in words for text in each])
        first = np.cumsum([1, *map(len, words)])
        is_feature = np.array([each is not None for each in self.regions])
        for rank, feature in enumerate(reasons.feature.T):
            name, is_filled = f"reason_{rank + 1}", feature >= 0
            region = first[feature] + reasons.region[:, rank]
            yield f"{name}_feature", names.take(_wrapped(feature, is_filled))
            yield f"{name}_region", regions.take(_wrapped(region, is_filled & is_feature[feature]))
            yield f"{name}_amount", _wrapped(reasons.amount[:, rank], is_filled)
            if self.model.link == "log":
                with np.errstate(over="ignore"):
                    yield f"{name}_factor", _wrapped(np.exp(reasons.amount[:, rank]), is_filled)


def check_no_clash(inputs: Iterable[str], added: Iterable[str]) -> None:
    taken = set(map(folded, added))
    for name in inputs:
        if folded(name) in taken:
            raise InputError(f"the input's column {quoted(name)} has a score column's name")


def _wrapped(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """As `pyarrow.array`, which would import pandas."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
