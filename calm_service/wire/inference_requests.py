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
from calm_service.wire.tensors import Contents, InputTensor

T = TypeVar("T", bool, int, str)

_DEFAULT_REASONS = 3
# The protocol has no null, and tritonclient sends `str(value)`. "nan" is missing everywhere.
_NULLS = ("None", "<NA>")
_UNSUPPORTED_ON_OUTPUTS = ("classification", "shared_memory_region")
_MOST_PLANS = 256
_LARGEST_REMEMBERED_BYTES = 4096

_recent_plans: dict[tuple[str, bytes], "Plan"] = {}


class Request(NamedTuple):
    message: pb.ModelInferRequest
    """Without the two fields below, so that it is the same in most of a client's requests."""
    id: str
    raws: Sequence[bytes | memoryview]
    """Its `raw_input_contents`."""


def parse_request(data: bytes) -> Request:
    """Raw contents come last from any usual client, and are then read where they lie."""
    head, tail = split_trailing(data, pb.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER)
    refuse_too_many_fields(head, pb.ModelInferRequest.DESCRIPTOR)
    message = pb.ModelInferRequest.FromString(head)
    request = Request(message, message.id, [*message.raw_input_contents, *tail])
    message.ClearField("id")
    message.ClearField("raw_input_contents")
    return request


def plan_of(request: Request, model: Model, checksum: str) -> "Plan":
    """Checking a request takes longer than scoring a row, so recent plans are remembered."""
    if not request.raws:
        return Plan(request, model)
    key = checksum, request.message.SerializeToString()
    if (plan := _recent_plans.get(key)) is None:
        plan = Plan(request, model)
        if len(_recent_plans) == _MOST_PLANS:
            _recent_plans.clear()
        if len(key[1]) <= _LARGEST_REMEMBERED_BYTES:
            _recent_plans[key] = plan
    return plan


class Plan:
    """All that a request says but for its id and elements, checked against a model."""

    def __init__(self, request: Request, model: Model) -> None:
        inputs = request.message.inputs
        self.options, self.outputs = _options(request.message, model)
        if not inputs:
            raise InputError("the request has no inputs")
        if request.raws and any(tensor.contents.ByteSize() for tensor in inputs):
            raise InputError("the request has both contents and raw_input_contents: send only one")
        self._tensors = list(map(InputTensor, inputs))
        self._rows = self._tensors[0].rows
        self._indexes = _input_indexes(self._tensors, model)
        # Unlike calm.v1, this protocol repeats a row's label. Text follows its length.
        texts = [label for label in model.classes or () if isinstance(label, str)]
        text_bytes = max((4 + len(text.encode()) for text in texts), default=0)
        self._label_bytes = (text_bytes or 8) if model.classes else 0
        # NumPy holds the labels at four bytes a character.
        self._label_array_bytes = 4 * text_bytes * self._rows

    def batch(self, request: Request) -> Batch:
        contents: Sequence[Contents] = request.raws or [t.contents for t in request.message.inputs]
        if len(contents) != len(self._tensors):
            counts = f"{len(self._tensors)} inputs but {len(contents)} raw_input_contents"
            raise InputError(f"the request has {counts}")
        size = sum(map(InputTensor.checked_size, self._tensors, contents), self._label_array_bytes)
        return Batch(self._rows, size, partial(self._read, contents), self._label_bytes)

    def _read(self, contents: Sequence[Contents], model: Model) -> Any:
        if self._indexes is None:
            matrix = self._tensors[0]
            if matrix.datatype != "BYTES":
                return matrix.numbers(contents[0])
            columns = matrix.texts(contents[0], [_nulls(model, j) for j in range(matrix.width)])
        else:
            columns = [
                self._tensors[i].texts(contents[i], [_nulls(model, j)])[0]
                if self._tensors[i].datatype == "BYTES"
                else self._tensors[i].numbers(contents[i])[:, 0]
                for j, i in enumerate(self._indexes)
            ]
        return dict(zip(model.input_names, columns, strict=True))


def _input_indexes(tensors: Sequence[InputTensor], model: Model) -> list[int] | None:
    """Which tensor is each of the model's inputs. `None` where one matrix holds them all."""
    first, names = tensors[0], model.input_names
    if len(tensors) == 1 and first.name == MATRIX:
        if first.width != len(names):
            raise first.error(f"has {first.width} columns, but the model takes {len(names)}")
        return None
    for tensor in tensors:
        if tensor.width != 1:
            raise tensor.error(
                f'has {tensor.width} columns: send one for each feature, or only "{MATRIX}"'
            )
        if tensor.rows != first.rows:
            raise tensor.error(f"has {tensor.rows} rows, but {quoted(first.name)} has {first.rows}")
    return match_names([tensor.name for tensor in tensors], names)


def _options(request: pb.ModelInferRequest, model: Model) -> tuple[Options, list[str]]:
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


def _nulls(model: Model, j: int) -> list[str]:
    # To a calibrator, whose column may follow the features, missing and unseen are alike.
    return _nulls_of(model.schema[j]) if j < len(model.schema) else []


@lru_cache(maxsize=1024)
def _nulls_of(feature: Feature) -> list[str]:
    """The spellings of a missing value that are none of the feature's levels."""
    levels = {folded(str(level)) for level in feature.levels or ()}
    return [null for null in _NULLS if folded(null) not in levels]
