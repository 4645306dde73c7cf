"""The Rust kernels."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import boosting as boosting
from calm_service._kernels import calibration as calibration
from calm_service._kernels import partition as partition
from calm_service._kernels import server as server
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Leaf
from calm_service.definition.schema import Feature
from calm_service.errors import InputError

def thread_limit() -> int: ...
def backend_name() -> str: ...
def available_backends() -> list[str]: ...
def apply_curve(curve: Curve, values: Floats, /) -> None: ...
def masked_transform(
    columns: Sequence[tuple[int, Leaf | None]], rows: Floats, design: Floats, mask: Booleans
) -> None: ...
def join_stream(
    number: int, batch: Any, kind: BatchType, rest: bytes, most_bytes: int
) -> bytes | None: ...
def join_fields(fields: Sequence[tuple[int, Any]], rest: bytes) -> bytes: ...
def split_repeated(data: bytes, number: int, most: int) -> list[memoryview]: ...
def split_fields(
    data: bytes | memoryview, numbers: bytes
) -> tuple[dict[int, memoryview], bytes]: ...

MAX_FILE_BYTES: int

def pack(body: bytes) -> bytes: ...
def unpack(file: bytes) -> bytes: ...
def match_names(available: Sequence[str], wanted: Sequence[str]) -> list[int]: ...
def check_width(width: int, wanted: Sequence[str], spare: int) -> None: ...
def check_lengths(lengths: Sequence[int], names: Sequence[str]) -> int: ...
def faults(
    coders: Sequence[Coder], piece: Any, first_row: int, strict: bool, most: int
) -> list[InputError]: ...

class ObjectColumns: ...

def read_objects(array: NDArray[np.object_]) -> ObjectColumns | None: ...

class BatchType:
    def __init__(self, schema: Any) -> None: ...

class Coder:
    def __init__(
        self, feature: Feature, learned_missing: bool = False, role: str = "feature"
    ) -> None: ...
    def read(self, source: Any, out: Floats) -> NDArray[np.uintp]: ...

class CompiledCalibrator:
    def __init__(
        self,
        link: str,
        categories: Feature,
        slopes: Floats,
        biases: Floats,
        clip: tuple[float, float],
    ) -> None: ...
    def apply(self, logits: Floats, category: Any, out: Floats) -> None: ...

class Results:
    """An array that was not asked for is `None`."""

    score: Floats
    prediction: NDArray[Any]
    probability: Floats
    flags: NDArray[np.uint8]
    contributions: Floats
    term_values: Floats
    reason_features: NDArray[np.int32]
    reason_regions: NDArray[np.int32]
    reason_amounts: Floats
    odd: tuple[dict[str, int], dict[str, int]] | None

class CompiledPredictor:
    input_names: list[str]
    score_inputs: int
    category: int | None
    learned_missing: list[bool]
    baseline: list[float]
    digest: str

    @staticmethod
    def from_body(body: bytes) -> CompiledPredictor: ...
    def with_calibrator(
        self, calibrator: CompiledCalibrator | None, by: str | None, revision: int
    ) -> CompiledPredictor: ...
    def on(self, backend_name: str | None, threads: int) -> CompiledPredictor: ...
    def shapley_tables(
        self,
    ) -> list[
        tuple[list[float], list[list[list[list[float]]]], list[list[list[float]]], float]
    ]: ...
    def score(
        self,
        rows: int,
        pieces: Iterable[tuple[slice, Any]],
        asked: tuple[bool, bool, int, str, bool],
        wanted: tuple[bool, bool, int, bool],
    ) -> Results: ...
    def faults(self, piece: Any, first_row: int, strict: bool) -> list[InputError]: ...
