"""Reading a `ModelInferRequest`: its batch, and what is asked of it."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from calm_service.errors import InputError, quoted
from calm_service.generated import inference_pb2 as pb
from calm_service.model.schema import Feature
from calm_service.scoring.model import Model
from calm_service.tables.columns import folded, match_names
from calm_service.wire.batch import Batch, Options
from calm_service.wire.field_scan import refuse_too_many_fields, split_trailing
from calm_service.wire.inference_description import MATRIX, output_names
from calm_service.wire.tensors import InputTensor

T = TypeVar("T", bool, int, str)

_DEFAULT_REASONS = 3
# The protocol has no null, and tritonclient sends `str(value)`. "nan" is missing everywhere.
_NULLS = ("None", "<NA>")
_UNSUPPORTED_ON_OUTPUTS = ("classification", "shared_memory_region")


class Request(NamedTuple):
    message: pb.ModelInferRequest
    raws: Sequence[bytes | memoryview]
    """Its `raw_input_contents`."""


def parse_request(data: bytes) -> Request:
    """Raw contents come last from any usual client, and are then read where they lie."""
    refuse_too_many_fields(data, pb.ModelInferRequest.DESCRIPTOR)
    head, tail = split_trailing(data, pb.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER)
    message = pb.ModelInferRequest.FromString(head)
    return Request(message, [*message.raw_input_contents, *tail])


def read_batch(request: Request, model: Model) -> Batch:
    tensors = _tensors(request)
    first, names = tensors[0], model.input_names
    size = sum(tensor.size for tensor in tensors) + first.rows * _label_bytes(model)
    if len(tensors) == 1 and first.name == MATRIX:
        if first.width != len(names):
            raise first.error(f"has {first.width} columns, but the model takes {len(names)}")
        return Batch(first.rows, size, partial(_matrix, first))
    for tensor in tensors:
        if tensor.width != 1:
            raise tensor.error(
                f'has {tensor.width} columns: send one for each feature, or only "{MATRIX}"'
            )
        if tensor.rows != first.rows:
            raise tensor.error(f"has {tensor.rows} rows, but {quoted(first.name)} has {first.rows}")
    return Batch(first.rows, size, partial(_columns, tensors))


def read_options(request: pb.ModelInferRequest, model: Model) -> tuple[Options, list[str]]:
    """What to compute, and the outputs to send: those named, or else all that were computed."""
    named, known = [], output_names(model)
    for output in request.outputs:
        if output.name not in known:
            raise InputError(
                f"there is no output {quoted(output.name)}; there are {', '.join(known)}"
            )
        if output.name in named:
            raise InputError(f"the output {quoted(output.name)} is asked for twice")
        for key in _UNSUPPORTED_ON_OUTPUTS:
            if key in output.parameters:
                raise InputError(f'the parameter "{key}" of an output is not supported')
        named.append(output.name)

    reasons = _parameter(request, "reasons", 0)
    if not 0 <= reasons <= len(model.schema):
        raise InputError(f"reasons must be from 0 to {len(model.schema)}, but is {reasons}")
    contributions = _parameter(request, "contributions", False)
    if named:
        contributions = "contributions" in named
        explained = any(name.startswith("reasons.") for name in named)
        reasons = (reasons or min(_DEFAULT_REASONS, len(model.schema))) if explained else 0
    direction: Any = _parameter(request, "direction", "up")
    options = Options(contributions, reasons, direction, _parameter(request, "strict", False))
    return options, named or output_names(model, contributions=contributions, reasons=reasons > 0)


def _parameter(request: pb.ModelInferRequest, key: str, default: T) -> T:
    if key not in request.parameters:
        return default
    parameter = request.parameters[key]
    field = parameter.WhichOneof("parameter_choice")
    value = field and getattr(parameter, field)
    if type(value) is not type(default):
        wanted = type(default).__name__
        raise InputError(f'the parameter "{key}" must be of type {wanted}, but is {quoted(value)}')
    return value


def _tensors(request: Request) -> list[InputTensor]:
    inputs, raws = request.message.inputs, request.raws
    if not inputs:
        raise InputError("the request has no inputs")
    if not raws:
        return [InputTensor(message, None) for message in inputs]
    if len(raws) != len(inputs):
        raise InputError(f"the request has {len(inputs)} inputs but {len(raws)} raw_input_contents")
    if any(message.contents.ByteSize() for message in inputs):
        raise InputError("the request has both contents and raw_input_contents: send only one")
    return list(map(InputTensor, inputs, raws))


def _label_bytes(model: Model) -> int:
    """What a row's prediction takes: unlike calm.v1, this protocol repeats the label."""
    labels = model.classes or ()
    return 8 + 4 * max((len(label) for label in labels if isinstance(label, str)), default=0)


def _matrix(tensor: InputTensor, model: Model) -> Any:
    if tensor.datatype != "BYTES":
        return tensor.numbers()
    columns = tensor.texts([_nulls(model, j) for j in range(tensor.width)])
    return dict(zip(model.input_names, columns, strict=True))


def _columns(tensors: Sequence[InputTensor], model: Model) -> dict[str, Any]:
    columns = {}
    indexes = match_names([tensor.name for tensor in tensors], model.input_names)
    for j, (name, index) in enumerate(zip(model.input_names, indexes, strict=True)):
        tensor = tensors[index]
        is_text = tensor.datatype == "BYTES"
        columns[name] = tensor.texts([_nulls(model, j)])[0] if is_text else tensor.numbers()[:, 0]
    return columns


def _nulls(model: Model, j: int) -> list[str]:
    # To a calibrator, whose column may follow the features, missing and unseen are alike.
    return _nulls_of(model.schema[j]) if j < len(model.schema) else []


@lru_cache(maxsize=1024)
def _nulls_of(feature: Feature) -> list[str]:
    """The spellings of a missing value that are none of the feature's levels."""
    levels = {folded(str(level)) for level in feature.levels or ()}
    return [null for null in _NULLS if folded(null) not in levels]
