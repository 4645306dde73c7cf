"""Generated `ModelInferRequest`s for `tests.models.churn_model`, nearly all of them faulty."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import grpc

from benchmarks.malformed import _spoiled
from calm_service.generated import inference_pb2 as pb

SERVICE = "/inference.GRPCInferenceService/"

_ROWS = 3
_FEATURES = ["minutes", "calls", "plan", "country"]
_WORDS = ["", "input", "churn", "1", "-1", "9" * 5000, "²", "../churn", "\0", "PLAN", "score"]
_OUTPUTS = ["prediction", "flags", "contributions", "reasons.amount", "reasons", "__class__", ""]
_TEXTS = [b"", b"basic", b"7", b"None", b"nan", b"1e999", b"\xff\xfe", b"\0" * 300]
_SIZES = [0, 1, 2, 4, -1, 2**20 + 1, 2**31, 2**62, 2**63 - 1, -(2**63)]
_WIDTHS = {
    "BOOL": 1,
    "INT8": 1,
    "UINT16": 2,
    "BF16": 2,
    "FP16": 2,
    "FP32": 4,
    "UINT64": 8,
    "FP64": 8,
}
_LISTS = {
    "BOOL": ("bool_contents", [True]),
    "INT8": ("int_contents", [1, 127, -(2**31)]),
    "UINT16": ("uint_contents", [1, 2**32 - 1]),
    "UINT64": ("uint64_contents", [0, 2**64 - 1]),
    "FP32": ("fp32_contents", [0.5, math.nan]),
    "FP64": ("fp64_contents", [-1e308, math.inf]),
    "BYTES": ("bytes_contents", _TEXTS),
}
_PARAMETERS = [
    pb.InferParameter(),
    pb.InferParameter(bool_param=True),
    pb.InferParameter(double_param=math.nan),
    pb.InferParameter(uint64_param=2**64 - 1),
    *(pb.InferParameter(int64_param=n) for n in (-1, 2, 5)),
    *(pb.InferParameter(string_param=text) for text in ("down", "sideways")),
]


def refusals(address: str, count: int) -> Counter[str]:
    """The codes of at least `count` refusals, a tenth unary. One with no message is UNKNOWN."""
    requests, codes = malformed_requests("churn", seed=0), Counter()
    with grpc.insecure_channel(address) as channel:
        unary = channel.unary_unary(SERVICE + "ModelInfer")
        stream = channel.stream_stream(SERVICE + "ModelStreamInfer")
        while codes.total() < count:
            for reply in stream(iter(list(islice(requests, 450)))):
                if error := pb.ModelStreamInferResponse.FromString(reply).error_message:
                    code, _, cause = error.partition(": ")
                    codes[code if cause else "UNKNOWN"] += 1
            for request in islice(requests, 50):
                try:
                    unary(request)
                except grpc.RpcError as failure:
                    codes[failure.code().name if failure.details() else "UNKNOWN"] += 1
    return codes


def malformed_requests(model: str, seed: int) -> Iterator[bytes]:
    rng = random.Random(seed)

    def rarely(usual, odd):
        return rng.choice(odd) if rng.random() < 0.06 else usual

    while True:
        request = pb.ModelInferRequest(
            model_name=rarely(model, _WORDS), model_version=rarely("", _WORDS)
        )
        raw, rows = rng.random() < 0.6, rarely(_ROWS, [0, 1])
        shapes = {"input": [rows, 4]} if rng.random() < 0.5 else {n: [rows] for n in _FEATURES}
        for name, shape in shapes.items():
            datatype = rng.choice([*_WIDTHS, *["BYTES"] * 4])
            count = rarely(math.prod(shape), [0, 1, 13])
            odd_shapes = [rng.choices(_SIZES, k=rank) for rank in (0, 1, 2, 2, 3)]
            tensor = request.inputs.add(
                name=rarely(name, _WORDS),
                datatype=rarely(datatype, ["", "fp64", "STRING", "BYTES", "INT32"]),
                shape=rarely(shape, [*odd_shapes, [0, 2**62], [2**62, 0]]),
            )
            if rarely(raw, [not raw]):
                request.raw_input_contents.append(_raw(datatype, count, rng))
            elif datatype in _LISTS:
                field, values = _LISTS[datatype]
                getattr(tensor.contents, field).extend(rng.choices(values, k=count))
        for name in rng.choices(_OUTPUTS, k=rng.choice([0, 0, 0, 1, 2])):
            request.outputs.add(name=name)
        for key in rng.sample(
            ["reasons", "direction", "strict", "contributions"], rng.choice([0, 0, 1, 2])
        ):
            request.parameters[key].CopyFrom(rng.choice(_PARAMETERS))
        data = request.SerializeToString(deterministic=True)
        yield _spoiled(data, rng) if rng.random() < 0.2 else data


def _raw(datatype: str, count: int, rng: random.Random) -> bytes:
    if datatype != "BYTES":
        return rng.randbytes(count * _WIDTHS[datatype])
    texts = b"".join(len(t).to_bytes(4, "little") + t for t in rng.choices(_TEXTS, k=count))
    return _spoiled(texts, rng) if rng.random() < 0.3 else texts
