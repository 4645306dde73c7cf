"""The ONNX model: its inputs, its outputs, and the rows that stop it."""

import json

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from calm_service.errors import ModelError, quoted
from calm_service.export.formula.scores import Formula
from calm_service.export.onnx.cells import OnnxCells
from calm_service.export.onnx.graph import ML_DOMAIN, OnnxGraph
from calm_service.scoring.predictor import Predictor

# The first with RegexFullMatch.
_OPSETS = {"": 20, ML_DOMAIN: 2}
_IR_VERSION = 9


def onnx_model(predictor: Predictor, prefix: str, missing_text: str) -> ModelProto:
    """See `Model.to_onnx`."""
    own = "_calm"
    while any(name.startswith(own) for name in (*predictor.input_names, prefix)):
        own += "x"
    graph = OnnxGraph(own)
    formula = Formula(predictor, OnnxCells(graph, predictor.inputs, missing_text))
    outputs = _outputs(graph, formula, prefix)
    for name in predictor.input_names:
        if not name or "\0" in name:
            raise ModelError(f"{quoted(name)} cannot name an ONNX input: it is empty or has a NUL")
        if name in (output.name for output in outputs):
            raise ModelError(f"the input {quoted(name)} has an output's name; give those a prefix")
    inputs = [
        helper.make_tensor_value_info(
            f.name, TensorProto.STRING if f.kind == "text" else TensorProto.DOUBLE, ["rows"]
        )
        for f in predictor.inputs
    ]
    model = helper.make_model(
        helper.make_graph(graph.operators, "calm", inputs, outputs, graph.initializers),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="calm-service",
    )
    classes = json.dumps(predictor.definition.classes)
    helper.set_model_props(model, {"digest": predictor.digest, "classes": classes})
    return model


def _outputs(graph: OnnxGraph, formula: Formula, prefix: str) -> list[ValueInfoProto]:
    prediction, probabilities = formula.linked
    groups = {"prediction": [prediction], "score": formula.scores, "probability": probabilities}
    groups["flags"] = [formula.flags]
    # All at once, so that the features' searches are shared.
    graph.tensors([node for group in groups.values() for node in group])
    zeros, outputs = _checked_zeros(graph, formula), []
    for name, group in groups.items():
        if not group:
            continue
        tensors = graph.tensors(group)
        kind: int = TensorProto.DOUBLE if group[0].kind == "float" else TensorProto.INT64
        if zeros is not None:
            zero = graph.apply("Cast", zeros, to=kind)
            tensors = [graph.apply("Add", tensor, zero) for tensor in tensors]
        shape: list[str | int] = ["rows"]
        if len(tensors) > 1:
            columns = (graph.apply("Unsqueeze", tensor, graph.constant([1])) for tensor in tensors)
            graph.apply("Concat", *columns, axis=1, output=prefix + name)
            shape.append(len(tensors))
        elif name == "flags":
            graph.apply("Cast", *tensors, to=(kind := TensorProto.UINT8), output=prefix + name)
        elif name == "prediction" and (classes := formula.definition.classes) is not None:
            labels = np.array(classes, object if isinstance(classes[0], str) else None)
            table = numpy_helper.from_array(labels)
            constant, kind = graph.apply("Constant", value=table), table.data_type
            graph.apply("GatherElements", constant, *tensors, output=prefix + name)
        else:
            graph.apply("Identity", *tensors, output=prefix + name)
        outputs.append(helper.make_tensor_value_info(prefix + name, kind, shape))
    return outputs


def _checked_zeros(graph: OnnxGraph, formula: Formula) -> str | None:
    """A zero for each row, where some rows must be refused. Every output adds it.

    A label has no NaN, so such a row stops the run, as it stops the `Predictor`. ONNX cannot raise
    an error, but an index out of bounds is one, and the runtime's message has the operator's name.
    """
    zeros = None
    for holds, words in formula.requirements:
        fails = graph.apply(
            "Cast", graph.apply("Not", *graph.tensors([holds])), to=TensorProto.INT64
        )
        checked = graph.apply("Gather", graph.constant([0]), fails, name=words)
        zeros = checked if zeros is None else graph.apply("Add", zeros, checked)
    return zeros
