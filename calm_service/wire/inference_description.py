"""A model's input and output tensors, as the Open Inference Protocol's clients are told of them."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from calm_service.generated import inference_pb2 as pb
from calm_service.scoring.model import Model
from calm_service.wire.tensors import datatype_of

MATRIX = "input"
"""The name of the one tensor that holds every column."""

_PLATFORM = "calm"
_REASONS = {"reasons.feature": "INT32", "reasons.region": "INT32", "reasons.amount": "FP64"}


class _Tensor(NamedTuple):
    name: str
    datatype: str
    dims: list[int]
    """Those after the rows."""

    def metadata(self) -> dict[str, Any]:
        return {"name": self.name, "datatype": self.datatype, "shape": [-1, *self.dims]}

    def config(self) -> dict[str, Any]:
        data_type = "TYPE_" + self.datatype.replace("BYTES", "STRING")
        return {"name": self.name, "data_type": data_type, "dims": self.dims}


def output_names(model: Model, *, contributions: bool = True, reasons: bool = True) -> list[str]:
    """Each is also the path to its array in `Scores`."""
    return [
        "prediction",
        "score",
        *(["probability"] if model.classes else []),
        "flags",
        *(["contributions"] if contributions else []),
        *(_REASONS if reasons else []),
    ]


def metadata(name: str, versions: Sequence[int], model: Model) -> pb.ModelMetadataResponse:
    return pb.ModelMetadataResponse(
        name=name,
        versions=map(str, versions),
        platform=_PLATFORM,
        inputs=[tensor.metadata() for tensor in _inputs(model)],
        outputs=[tensor.metadata() for tensor in _outputs(model)],
    )


def config(name: str, model: Model, max_rows: int) -> pb.ModelConfig:
    facts = {
        "digest": model.digest,
        "input_names": json.dumps(model.input_names),
        "intercept": repr(model.intercept),
        "link": model.link,
    }
    return pb.ModelConfig(
        name=name,
        platform=_PLATFORM,
        backend=_PLATFORM,
        max_batch_size=min(max_rows, 2**31 - 1),
        input=[tensor.config() for tensor in _inputs(model)],
        output=[tensor.config() for tensor in _outputs(model)],
        parameters={key: pb.ModelParameter(string_value=text) for key, text in facts.items()},
    )


def _inputs(model: Model) -> list[_Tensor]:
    """Metadata can name one form only: the matrix, unless some input may be text."""
    numeric = {feature.name for feature in model.schema if feature.kind != "text"}
    if numeric.issuperset(model.input_names):
        return [_Tensor(MATRIX, "FP64", [len(numeric)])]
    return [_Tensor(n, "FP64" if n in numeric else "BYTES", [1]) for n in model.input_names]


def _outputs(model: Model) -> list[_Tensor]:
    label = datatype_of(np.array(model.classes).dtype) if model.classes else "FP64"
    datatypes = {"prediction": label, "flags": "UINT8", **_REASONS}
    dims = {"contributions": [len(model.schema)], **{name: [-1] for name in _REASONS}}
    return [_Tensor(n, datatypes.get(n, "FP64"), dims.get(n, [])) for n in output_names(model)]
