"""A model's input and output tensors, as the Open Inference Protocol's clients are told of them."""

import json
from typing import Any, NamedTuple

import numpy as np

from calm_service.generated import inference_pb2 as pb
from calm_service.model import Model

_MATRIX = "input"
_PLATFORM = "calm"
_LABEL_DATATYPES = {"b": "BOOL", "i": "INT64", "f": "FP64", "U": "BYTES"}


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


def metadata(name: str, model: Model) -> pb.ModelMetadataResponse:
    """The reply to `ModelMetadata` for `model`, served as `name`. The server adds the versions."""
    return pb.ModelMetadataResponse(
        name=name,
        platform=_PLATFORM,
        inputs=[tensor.metadata() for tensor in _inputs(model)],
        outputs=[tensor.metadata() for tensor in _outputs(model)],
    )


def config(name: str, model: Model, max_rows: int) -> pb.ModelConfig:
    """Triton's configuration of a `model` that is served as `name`."""
    listed = {
        "input_names": model.input_names,
        "term_names": model.term_names,
        "reason_names": model.reason_names,
        "classes": model.classes or (),
        "intercept": np.asarray(model.intercept).tolist(),
        "baseline": np.asarray(model.baseline).tolist(),
    }
    facts = {key: json.dumps(value) for key, value in listed.items()}
    facts |= {"digest": model.digest, "link": model.link}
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
    inputs = model.definition.inputs
    numeric.update(filter(None, (inputs.offset, inputs.exposure)))
    if numeric.issuperset(model.input_names):
        return [_Tensor(_MATRIX, "FP64", [len(model.input_names)])]
    return [_Tensor(n, "FP64" if n in numeric else "BYTES", [1]) for n in model.input_names]


def _outputs(model: Model) -> list[_Tensor]:
    classes = model.classes or ()
    by_class = [len(classes)] if model.link == "softmax" else []
    return [
        _Tensor("prediction", _LABEL_DATATYPES[np.array(classes).dtype.kind], []),
        _Tensor("score", "FP64", by_class),
        *([_Tensor("probability", "FP64", by_class)] if classes else []),
        _Tensor("flags", "UINT8", []),
        _Tensor("contributions", "FP64", [len(model.schema), *by_class]),
        _Tensor("term_values", "FP64", [len(model.term_names), *by_class]),
        _Tensor("reasons.feature", "INT32", [-1]),
        _Tensor("reasons.region", "INT32", [-1]),
        _Tensor("reasons.amount", "FP64", [-1]),
    ]
