from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Calibrator(_message.Message):
    __slots__ = ("text_categories", "number_categories", "boolean_categories", "anchor", "lines", "streaming", "resumed")
    class Anchor(_message.Message):
        __slots__ = ("gate", "lam_t_max", "kappa", "lam_bias", "bias_alpha", "clip_range", "t_bounds", "temperatures", "biases")
        GATE_FIELD_NUMBER: _ClassVar[int]
        LAM_T_MAX_FIELD_NUMBER: _ClassVar[int]
        KAPPA_FIELD_NUMBER: _ClassVar[int]
        LAM_BIAS_FIELD_NUMBER: _ClassVar[int]
        BIAS_ALPHA_FIELD_NUMBER: _ClassVar[int]
        CLIP_RANGE_FIELD_NUMBER: _ClassVar[int]
        T_BOUNDS_FIELD_NUMBER: _ClassVar[int]
        TEMPERATURES_FIELD_NUMBER: _ClassVar[int]
        BIASES_FIELD_NUMBER: _ClassVar[int]
        gate: str
        lam_t_max: float
        kappa: float
        lam_bias: float
        bias_alpha: float
        clip_range: _containers.RepeatedScalarFieldContainer[float]
        t_bounds: _containers.RepeatedScalarFieldContainer[float]
        temperatures: _containers.RepeatedScalarFieldContainer[float]
        biases: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, gate: _Optional[str] = ..., lam_t_max: _Optional[float] = ..., kappa: _Optional[float] = ..., lam_bias: _Optional[float] = ..., bias_alpha: _Optional[float] = ..., clip_range: _Optional[_Iterable[float]] = ..., t_bounds: _Optional[_Iterable[float]] = ..., temperatures: _Optional[_Iterable[float]] = ..., biases: _Optional[_Iterable[float]] = ...) -> None: ...
    class Lines(_message.Message):
        __slots__ = ("slopes", "biases", "log_link", "with_exposure")
        SLOPES_FIELD_NUMBER: _ClassVar[int]
        BIASES_FIELD_NUMBER: _ClassVar[int]
        LOG_LINK_FIELD_NUMBER: _ClassVar[int]
        WITH_EXPOSURE_FIELD_NUMBER: _ClassVar[int]
        slopes: _containers.RepeatedScalarFieldContainer[float]
        biases: _containers.RepeatedScalarFieldContainer[float]
        log_link: bool
        with_exposure: bool
        def __init__(self, slopes: _Optional[_Iterable[float]] = ..., biases: _Optional[_Iterable[float]] = ..., log_link: bool = ..., with_exposure: bool = ...) -> None: ...
    class Streaming(_message.Message):
        __slots__ = ("lines", "half_life", "max_categories", "counts", "histograms", "unsettled", "settled_histograms")
        LINES_FIELD_NUMBER: _ClassVar[int]
        HALF_LIFE_FIELD_NUMBER: _ClassVar[int]
        MAX_CATEGORIES_FIELD_NUMBER: _ClassVar[int]
        COUNTS_FIELD_NUMBER: _ClassVar[int]
        HISTOGRAMS_FIELD_NUMBER: _ClassVar[int]
        UNSETTLED_FIELD_NUMBER: _ClassVar[int]
        SETTLED_HISTOGRAMS_FIELD_NUMBER: _ClassVar[int]
        lines: Calibrator.Lines
        half_life: float
        max_categories: int
        counts: _containers.RepeatedScalarFieldContainer[int]
        histograms: bytes
        unsettled: _containers.RepeatedScalarFieldContainer[int]
        settled_histograms: bytes
        def __init__(self, lines: _Optional[_Union[Calibrator.Lines, _Mapping]] = ..., half_life: _Optional[float] = ..., max_categories: _Optional[int] = ..., counts: _Optional[_Iterable[int]] = ..., histograms: _Optional[bytes] = ..., unsettled: _Optional[_Iterable[int]] = ..., settled_histograms: _Optional[bytes] = ...) -> None: ...
    class Resumed(_message.Message):
        __slots__ = ("streaming", "start")
        STREAMING_FIELD_NUMBER: _ClassVar[int]
        START_FIELD_NUMBER: _ClassVar[int]
        streaming: Calibrator.Streaming
        start: Calibrator.Lines
        def __init__(self, streaming: _Optional[_Union[Calibrator.Streaming, _Mapping]] = ..., start: _Optional[_Union[Calibrator.Lines, _Mapping]] = ...) -> None: ...
    TEXT_CATEGORIES_FIELD_NUMBER: _ClassVar[int]
    NUMBER_CATEGORIES_FIELD_NUMBER: _ClassVar[int]
    BOOLEAN_CATEGORIES_FIELD_NUMBER: _ClassVar[int]
    ANCHOR_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    STREAMING_FIELD_NUMBER: _ClassVar[int]
    RESUMED_FIELD_NUMBER: _ClassVar[int]
    text_categories: _containers.RepeatedScalarFieldContainer[str]
    number_categories: _containers.RepeatedScalarFieldContainer[float]
    boolean_categories: _containers.RepeatedScalarFieldContainer[bool]
    anchor: Calibrator.Anchor
    lines: Calibrator.Lines
    streaming: Calibrator.Streaming
    resumed: Calibrator.Resumed
    def __init__(self, text_categories: _Optional[_Iterable[str]] = ..., number_categories: _Optional[_Iterable[float]] = ..., boolean_categories: _Optional[_Iterable[bool]] = ..., anchor: _Optional[_Union[Calibrator.Anchor, _Mapping]] = ..., lines: _Optional[_Union[Calibrator.Lines, _Mapping]] = ..., streaming: _Optional[_Union[Calibrator.Streaming, _Mapping]] = ..., resumed: _Optional[_Union[Calibrator.Resumed, _Mapping]] = ...) -> None: ...
