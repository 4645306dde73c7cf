"""The Rust kernels. They trust the checks that `calm_service.model` and `.tables` have made."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import boosting as boosting
from calm_service._kernels import calibration as calibration
from calm_service._kernels import partition as partition
from calm_service.model.arrays import Booleans, Floats
from calm_service.model.curve import Curve
from calm_service.model.rules import Leaf
from calm_service.model.schema import Feature
from calm_service.model.terms import ModelTerms

def thread_limit() -> int: ...
def backend_name() -> str: ...
def available_backends() -> list[str]: ...
def apply_curve(curve: Curve, values: Floats, /) -> None: ...
def masked_transform(
    columns: Sequence[tuple[int, Leaf | None]], rows: Floats, design: Floats, mask: Booleans
) -> None: ...
def split_texts(
    raw: bytes, rows: int, nulls: list[list[str]]
) -> list[tuple[NDArray[np.int64], NDArray[np.uint8]]]: ...

class ArrowColumns: ...

def arrow_columns(batch: Any, indexes: Sequence[int]) -> ArrowColumns | None: ...

class ArrowLayout:
    @staticmethod
    def of(schema: bytes) -> ArrowLayout | None: ...
    def read(self, stream: memoryview, indexes: Sequence[int]) -> ArrowColumns | None: ...
    def write(self, batch: Any, field: int, rest: bytes, most_bytes: int) -> bytes | None: ...

def measure_stream(stream: memoryview) -> tuple[int, int]: ...
def join_fields(fields: Sequence[tuple[int, Any]], rest: bytes) -> bytes: ...
def split_repeated(data: bytes, number: int, most: int) -> list[memoryview]: ...
def split_fields(data: bytes | memoryview, last: int) -> tuple[dict[int, memoryview], bytes]: ...

class Coder:
    def __init__(self, feature: Feature) -> None: ...
    def read(self, source: Any, out: Floats) -> NDArray[np.uintp]: ...

class Calibrator:
    def __init__(
        self, categories: Feature, slopes: Floats, biases: Floats, clip: tuple[float, float]
    ) -> None: ...
    def apply(self, logits: Floats, category: Any, out: Floats) -> None: ...

class Scorer:
    def __init__(
        self,
        terms: ModelTerms,
        schema: Sequence[Feature],
        backend_name: str | None = None,
        threads: int | None = None,
    ) -> None: ...
    def score(
        self,
        piece: Any,
        start: int,
        score: Floats | None,
        flags: NDArray[np.uint8] | None = None,
        probability: Floats | None = None,
        labels: tuple[bytes, NDArray[np.uint8]] | None = None,
        calibration: tuple[Calibrator, int | None] | None = None,
        contributions: Floats | None = None,
        reasons: tuple[str, NDArray[np.int32], NDArray[np.int32], Floats] | None = None,
    ) -> list[tuple[int, int, int, bool]]: ...
