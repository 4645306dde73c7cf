from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DriftRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class DriftResponse(_message.Message):
    __slots__ = ("window_seconds", "versions")
    WINDOW_SECONDS_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    window_seconds: float
    versions: _containers.RepeatedCompositeFieldContainer[VersionDrift]
    def __init__(self, window_seconds: _Optional[float] = ..., versions: _Optional[_Iterable[_Union[VersionDrift, _Mapping]]] = ...) -> None: ...

class VersionDrift(_message.Message):
    __slots__ = ("version", "rows", "features", "score", "is_score_estimated")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    IS_SCORE_ESTIMATED_FIELD_NUMBER: _ClassVar[int]
    version: int
    rows: int
    features: _containers.RepeatedCompositeFieldContainer[StabilityIndex]
    score: StabilityIndex
    is_score_estimated: bool
    def __init__(self, version: _Optional[int] = ..., rows: _Optional[int] = ..., features: _Optional[_Iterable[_Union[StabilityIndex, _Mapping]]] = ..., score: _Optional[_Union[StabilityIndex, _Mapping]] = ..., is_score_estimated: bool = ...) -> None: ...

class StabilityIndex(_message.Message):
    __slots__ = ("name", "index", "chance", "is_lower_bound")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    CHANCE_FIELD_NUMBER: _ClassVar[int]
    IS_LOWER_BOUND_FIELD_NUMBER: _ClassVar[int]
    name: str
    index: float
    chance: float
    is_lower_bound: bool
    def __init__(self, name: _Optional[str] = ..., index: _Optional[float] = ..., chance: _Optional[float] = ..., is_lower_bound: bool = ...) -> None: ...
