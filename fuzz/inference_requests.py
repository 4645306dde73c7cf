"""Fuzzes the Open Inference Protocol: `ModelInfer`, from a request's bytes to its reply's.

The twin is tritonclient's own messages, `struct`, and `Model.score_batch`.
"""

import json
import math
import random
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter

import numpy as np
import pyarrow as pa
from tritonclient.grpc import InferResult
from tritonclient.grpc import service_pb2 as pb

from calm_service.data.columns import match_names
from fuzz import cells
from fuzz.cells import WORDS, rarely
from fuzz.driver import Fuzzer, spoiled
from fuzz.local_worker import MODELS, local_worker, outcome

_METHOD = "/inference.GRPCInferenceService/ModelInfer"
# Each datatype's code in `struct`, and its list in `contents`.
_DATATYPES = {
    "BOOL": ("?", "bool_contents"),
    "INT8": ("b", "int_contents"),
    "INT16": ("h", "int_contents"),
    "INT32": ("i", "int_contents"),
    "INT64": ("q", "int64_contents"),
    "UINT8": ("B", "uint_contents"),
    "UINT16": ("H", "uint_contents"),
    "UINT32": ("I", "uint_contents"),
    "UINT64": ("Q", "uint64_contents"),
    "FP16": ("e", None),
    "BF16": ("H", None),
    "FP32": ("f", "fp32_contents"),
    "FP64": ("d", "fp64_contents"),
    "BYTES": (None, "bytes_contents"),
}
_OUTPUTS = ["prediction", "score", "flags", "contributions", "reasons.amount", "reasons.region"]
_SIZES = [0, 1, 2, 4, -1, 2**20 + 1, 2**31, 2**62, 2**63 - 1, -(2**63)]
_PARAMETERS = {
    "reasons": {"int64_param": 2},
    "direction": {"string_param": "down"},
    "strict": {"bool_param": True},
    "contributions": {"bool_param": True},
}
_ODD_PARAMETERS = [
    {},
    {"double_param": math.nan},
    {"uint64_param": 2**64 - 1},
    {"int64_param": -1},
    {"string_param": "sideways"},
    *_PARAMETERS.values(),
]
# An unknown field, large enough that the worker scans the request before protobuf parses it.
_PADDING = b"\x7a\x80\x80\x10" + bytes(1 << 18)


def generate(rng: random.Random, served: str | None = None) -> bytes:
    served = served or rng.choice(list(MODELS))
    model, rows, raw = MODELS[served], cells.row_count(rng), rng.random() < 0.7
    request = pb.ModelInferRequest(
        model_name=rarely(rng, served, WORDS),
        model_version=rarely(rng, "", WORDS),
        id=rarely(rng, "", WORDS, 0.3),
    )
    names = [*model.input_names, *rarely(rng, [], [["spare"]], 0.2)]
    columns = {name: [name] for name in rng.sample(names, len(names))}
    for name, held in rng.choice([columns, {"input": model.input_names}]).items():
        datatype = rng.choice([*(d for d in _DATATYPES if raw or _DATATYPES[d][1]), *["BYTES"] * 6])
        shape = [rows] if len(held) == 1 and rng.random() < 0.5 else [rows, len(held)]
        odd_shapes = [rng.choices(_SIZES, k=rank) for rank in (0, 1, 2, 2, 3)]
        tensor = request.inputs.add(
            name=rarely(rng, name, [*WORDS, name.upper(), name + " " * 9000]),
            datatype=rarely(rng, datatype, ["", "fp64", "STRING", *_DATATYPES]),
            shape=rarely(rng, shape, [*odd_shapes, shape[::-1], [0, 2**62], [2**62, 0]]),
        )
        elements = _elements(rng, datatype, rarely(rng, rows, [0, 1, 13]), model, held)
        code, field = _DATATYPES[datatype]
        if rarely(rng, raw, [not raw]) or not field:
            request.raw_input_contents.append(_packed(elements, code))
        else:
            getattr(tensor.contents, field).extend(elements)
    for name in rng.sample(_OUTPUTS, rng.choice([0, 0, 1, 2, 4])):
        request.outputs.add(name=rarely(rng, name, ["probability", "reasons", "__class__", *WORDS]))
    for key in rng.sample(list(_PARAMETERS), rng.choice([0, 0, 1, 2])):
        chosen = rarely(rng, _PARAMETERS[key], _ODD_PARAMETERS, 0.1)
        request.parameters[key].CopyFrom(pb.InferParameter(**chosen))
    data = request.SerializeToString(deterministic=True)
    data = spoiled(data, rng) if rng.random() < 0.1 else data
    return rarely(rng, data, [_PADDING + data, data + _PADDING], 0.04)


def _elements(rng: random.Random, datatype: str, rows: int, model, names: list[str]) -> list:
    if datatype == "BYTES":
        by_row = zip(*(cells.texts(rng, rows, model, name) for name in names), strict=True)
        return [rarely(rng, text.encode(), [b"\xff"], 0.002) for row in by_row for text in row]
    dtype, count = np.dtype(_DATATYPES[datatype][0]), rows * len(names)
    if datatype == "BF16" or rng.random() < 0.2:
        return np.frombuffer(rng.randbytes(count * dtype.itemsize), dtype).tolist()
    with np.errstate(all="ignore"):
        return np.array(cells.numbers(rng, count)).astype(dtype).tolist()


def _packed(elements: list, code: str | None) -> bytes:
    if code:
        return struct.pack(f"<{len(elements)}{code}", *elements)
    return b"".join(struct.pack("<I", len(text)) + text for text in elements)


def _unpacked(raw: bytes, code: str | None) -> list:
    if code:
        return [value for (value,) in struct.iter_unpack(f"<{code}", raw)]
    texts = []
    while raw:
        end = 4 + struct.unpack_from("<I", raw)[0]
        assert end <= len(raw)
        texts.append(raw[4:end])
        raw = raw[end:]
    return texts


def _column(request: pb.ModelInferRequest, index: int, j: int, levels):
    """Column `j` of the tensor at `index`."""
    tensor, raws = request.inputs[index], request.raw_input_contents
    code, field = _DATATYPES[tensor.datatype]
    elements = _unpacked(raws[index], code) if raws else list(getattr(tensor.contents, field))
    assert len(elements) == math.prod(tensor.shape)
    column = elements[j :: math.prod(tensor.shape[1:])]
    if tensor.datatype == "BYTES":
        nulls = {text.encode() for text in ("None", "<NA>") if text not in levels}
        return pa.array([None if text in nulls else text for text in column], pa.binary())
    if tensor.datatype == "BF16":
        return np.frombuffer(b"".join(struct.pack("<HH", 0, bits) for bits in column), "<f4")
    return np.array(column, code)


def _compare(data: bytes, reply: bytes) -> str:
    request = pb.ModelInferRequest.FromString(data)
    model, sent = MODELS[request.model_name], [tensor.name for tensor in request.inputs]
    names, levels = model.input_names, {f.name: f.levels or () for f in model.schema}
    if sent == ["input"]:
        places = [(0, j) for j in range(len(names))]
    else:
        places = [(index, 0) for index in match_names(sent, names)]
    table = {
        n: _column(request, *at, levels.get(n, ())) for n, at in zip(names, places, strict=True)
    }
    given = {key: _value(p) for key, p in request.parameters.items() if key in _PARAMETERS}
    reasons = given.pop("reasons", 0)
    outputs = [output.name for output in request.outputs] or [
        *("prediction", "score", *["probability"] * bool(model.classes), "flags"),
        *["contributions"] * given.get("contributions", False),
        *["reasons.feature", "reasons.region", "reasons.amount"] * bool(reasons),
    ]
    if not any(name.startswith("reasons") for name in outputs):
        given.pop("direction", None)
    scores = model.score_batch(table, **given | {"contributions": True}, reasons=reasons or 3)

    response = pb.ModelInferResponse.FromString(reply)
    assert (response.id, response.model_name) == (request.id, request.model_name)
    assert [output.name for output in response.outputs] == outputs
    for output in response.outputs:
        expected = attrgetter(output.name)(scores)
        if request.raw_input_contents:
            got = InferResult(response).as_numpy(output.name)
        else:
            listed = getattr(output.contents, _DATATYPES[output.datatype][1])
            got = np.array(listed[:], expected.dtype).reshape(output.shape)
        got = got.astype(expected.dtype) if output.datatype == "BYTES" else got
        np.testing.assert_array_equal(got, expected, strict=True)
    told = {key: _value(parameter) for key, parameter in response.parameters.items()}
    assert told["digest"] == model.digest
    assert json.loads(told.get("missing", "{}")) == scores.missing
    assert json.loads(told.get("unseen", "{}")) == scores.unseen
    return "scored: " + ("raw contents" if request.raw_input_contents else "lists")


def _value(parameter: pb.InferParameter):
    return getattr(parameter, parameter.WhichOneof("parameter_choice"))


@contextmanager
def fuzzer() -> Iterator[Fuzzer]:
    with local_worker() as ask:
        yield Fuzzer(generate, partial(outcome, partial(ask, _METHOD), _compare))


if __name__ == "__main__":
    with fuzzer() as running:
        running.main()
