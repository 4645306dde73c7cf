from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Bytes: TypeAlias = NDArray[np.uint8]
_Floats: TypeAlias = NDArray[np.float64]
_Singles: TypeAlias = NDArray[np.float32]

BAGS: int
MAX_SIDES: int

def round_cuts(values: _Floats, spans: Sequence[tuple[int, int]]) -> list[float]: ...

class Column:
    def __init__(
        self, bins: NDArray[np.uint32], count: int, values: Sequence[float], direction: int
    ) -> None: ...

class Residuals: ...

class Bags:
    def __init__(
        self,
        columns: Sequence[Column],
        y: _Singles,
        weights: _Singles,
        held_out_of: _Bytes,
        starts: Sequence[float],
        offsets: _Singles,
        loss: tuple[str, float],
    ) -> None: ...
    def copy(self) -> Bags: ...
    def set_regions(
        self,
        feature: int,
        regions: _Bytes,
        forks: Sequence[tuple[Sequence[int], Sequence[int]]],
        kept: int,
    ) -> None: ...
    def boost(self, features: Sequence[int], rate: float, tune: bool) -> None: ...
    def mark(self) -> None: ...
    def leap(self) -> None: ...
    def variances(self, feature: int, output: int) -> _Floats: ...
    def held_out_gradients(self) -> list[_Floats]: ...
    def held_out_losses(self) -> _Floats: ...
    def noise_where_changed(self, before: Bags) -> float: ...
    def curves(self, feature: int, output: int) -> _Singles: ...
    def residuals(self, merged: int | None) -> Residuals: ...

class Splitter:
    def __init__(
        self,
        columns: _Floats,
        features: Sequence[tuple[NDArray[np.uint32], Sequence[int], Sequence[int], int]],
        min_rows: int,
        charge: float,
    ) -> None: ...
    def worths(
        self,
        residuals: Residuals,
        feature: int,
        by: Sequence[int],
        regions: _Bytes,
        count: int,
        min_gain: float,
    ) -> list[float]: ...
    def grow(
        self,
        residuals: Residuals,
        feature: int,
        by: Sequence[int],
        regions: _Bytes,
        room: Sequence[int],
        min_gain: float,
    ) -> tuple[_Bytes, list[tuple[int, int, float | None, int, float]]]: ...
