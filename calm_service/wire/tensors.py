"""The Open Inference Protocol's tensors, to and from arrays."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service import _kernels
from calm_service.errors import InputError, quoted
from calm_service.generated import inference_pb2 as pb


class _Type(NamedTuple):
    dtype: np.dtype[Any]
    """Of an element in raw contents. For BYTES, of the length that precedes it."""
    field: str | None
    """Its list in `InferTensorContents`."""


_TYPES = {
    "BOOL": _Type(np.dtype("?"), "bool_contents"),
    **{f"INT{8 * n}": _Type(np.dtype(f"<i{n}"), "int_contents") for n in (1, 2, 4)},
    **{f"UINT{8 * n}": _Type(np.dtype(f"<u{n}"), "uint_contents") for n in (1, 2, 4)},
    "INT64": _Type(np.dtype("<i8"), "int64_contents"),
    "UINT64": _Type(np.dtype("<u8"), "uint64_contents"),
    "FP16": _Type(np.dtype("<f2"), None),
    "FP32": _Type(np.dtype("<f4"), "fp32_contents"),
    "FP64": _Type(np.dtype("<f8"), "fp64_contents"),
    "BF16": _Type(np.dtype("<u2"), None),
    "BYTES": _Type(np.dtype("<u4"), "bytes_contents"),
}
_DATATYPE_OF = {t.dtype: name for name, t in _TYPES.items() if name not in ("BF16", "BYTES")}
# The bytes that decoding adds to an element.
_GROWTH = {"BYTES": 4, "BF16": 6}
# MLServer's client sends a column of mixed types as JSON, whose quotes would hide every level.
_ENCODED_TEXTS = ("pd_json", "base64")

Contents: TypeAlias = bytes | memoryview | pb.InferTensorContents
"""A tensor's elements: raw, or in the list for its datatype."""


class InputTensor:
    """A tensor of `rows` by `width`, apart from its contents."""

    def __init__(self, message: pb.ModelInferRequest.InferInputTensor) -> None:
        self.name, self.datatype = message.name, message.datatype
        if self.datatype not in _TYPES:
            known = ", ".join(_TYPES)
            raise self.error(f"has the datatype {quoted(self.datatype)}, which is none of {known}")
        self._shape = shape = message.shape[:4]
        if not 1 <= len(shape) <= 2 or min(shape) < 0:
            raise self.error(f"has the shape {shape}, but needs [rows] or [rows, columns]")
        self.rows, self.width = shape[0], math.prod(shape[1:])
        self._dtype, self._field = _TYPES[self.datatype]
        encoding = message.parameters.get("content_type")
        if encoding and encoding.string_param in _ENCODED_TEXTS:
            advice = "send plain text"
            raise self.error(f'has the content_type "{encoding.string_param}": {advice}')

    def error(self, problem: str) -> InputError:
        return InputError(f"the tensor {quoted(self.name)} {problem}", column=self.name)

    def checked_size(self, contents: Contents) -> int:
        """The bytes that `contents` take once decoded. Only after this may they be read."""
        count = self.rows * self.width
        if isinstance(contents, pb.InferTensorContents):
            if (sent := len(self._list(contents))) != count:
                needs = f"its shape {self._shape} needs {count}"
                raise self.error(f"has {sent} {self._field}, but {needs}")
            return 8 * count + contents.ByteSize()
        least = count * self._dtype.itemsize
        if len(contents) < least or (len(contents) > least and self.datatype != "BYTES"):
            needs = f"{self.datatype} of the shape {self._shape} needs {least}"
            raise self.error(f"has {len(contents)} bytes, but {needs}")
        return len(contents) + _GROWTH.get(self.datatype, 0) * count

    def numbers(self, contents: Contents) -> NDArray[Any]:
        """The elements of any datatype but BYTES, as a matrix."""
        values: NDArray[Any]
        if isinstance(contents, pb.InferTensorContents):
            try:
                values = np.fromiter(self._list(contents), self._dtype)
            except OverflowError:
                raise self.error(f"holds a number out of range for {self.datatype}") from None
        elif self.datatype == "BOOL":
            values = np.frombuffer(contents, np.uint8) != 0
        else:
            values = np.frombuffer(contents, self._dtype)
        if self.datatype == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.reshape(self.rows, self.width)

    def texts(self, contents: Contents, nulls: list[list[str]]) -> list[pa.Array]:
        """The columns of a BYTES tensor. Each has a list in `nulls`, of texts that mean missing."""
        if isinstance(contents, pb.InferTensorContents):
            contents = b"".join(map(_prefixed, contents.bytes_contents))
        try:
            columns = _kernels.split_texts(bytes(contents), self.rows, nulls)
        except ValueError as error:
            raise self.error(str(error)) from None
        return [
            pa.Array.from_buffers(pa.large_string(), self.rows, [None, *map(pa.py_buffer, buffers)])
            for buffers in columns
        ]

    def _list(self, contents: pb.InferTensorContents) -> Any:
        if self._field is None:
            raise self.error(f"is {self.datatype}, which comes only in raw_input_contents")
        return getattr(contents, self._field)


def datatype_of(dtype: np.dtype[Any]) -> str:
    return _DATATYPE_OF.get(dtype, "BYTES")


def raw_contents(values: NDArray[Any], labels: Sequence[Any] | None) -> Any:
    """A buffer of `values`. Where they are text, each is one of the two `labels`."""
    if values.dtype in _DATATYPE_OF:
        return np.ascontiguousarray(values).reshape(-1)
    assert labels is not None
    elements = [_prefixed(label.encode()) for label in labels]
    lengths = np.array([len(element) for element in elements])
    padded = np.array(elements).view(np.uint8).reshape(2, -1)
    used = np.arange(padded.shape[1]) < lengths[:, np.newaxis]
    which = (values == labels[1]).view(np.uint8)
    return padded.take(which, axis=0)[used.take(which, axis=0)]


def fill_contents(contents: pb.InferTensorContents, values: NDArray[Any]) -> None:
    datatype, elements = datatype_of(values.dtype), values.ravel().tolist()
    getattr(contents, str(_TYPES[datatype].field)).extend(
        map(str.encode, elements) if datatype == "BYTES" else elements
    )


def _prefixed(text: bytes) -> bytes:
    return len(text).to_bytes(4, "little") + text
