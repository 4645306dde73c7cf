from calm_service.generated import calibrator_pb2 as _calibrator_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ModelFile(_message.Message):
    __slots__ = ("function", "classes", "target", "summary", "calibrator", "calibrate_by", "logit_source")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    CALIBRATOR_FIELD_NUMBER: _ClassVar[int]
    CALIBRATE_BY_FIELD_NUMBER: _ClassVar[int]
    LOGIT_SOURCE_FIELD_NUMBER: _ClassVar[int]
    function: Function
    classes: Values
    target: str
    summary: Summary
    calibrator: _calibrator_pb2.Calibrator
    calibrate_by: str
    logit_source: str
    def __init__(self, function: _Optional[_Union[Function, _Mapping]] = ..., classes: _Optional[_Union[Values, _Mapping]] = ..., target: _Optional[str] = ..., summary: _Optional[_Union[Summary, _Mapping]] = ..., calibrator: _Optional[_Union[_calibrator_pb2.Calibrator, _Mapping]] = ..., calibrate_by: _Optional[str] = ..., logit_source: _Optional[str] = ...) -> None: ...

class Function(_message.Message):
    __slots__ = ("intercept", "logit_link", "features")
    INTERCEPT_FIELD_NUMBER: _ClassVar[int]
    LOGIT_LINK_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    intercept: float
    logit_link: bool
    features: _containers.RepeatedCompositeFieldContainer[Feature]
    def __init__(self, intercept: _Optional[float] = ..., logit_link: bool = ..., features: _Optional[_Iterable[_Union[Feature, _Mapping]]] = ...) -> None: ...

class Feature(_message.Message):
    __slots__ = ("name", "levels", "leaves", "fallback", "average")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    LEAVES_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_FIELD_NUMBER: _ClassVar[int]
    AVERAGE_FIELD_NUMBER: _ClassVar[int]
    name: str
    levels: Values
    leaves: _containers.RepeatedCompositeFieldContainer[Leaf]
    fallback: Curve
    average: float
    def __init__(self, name: _Optional[str] = ..., levels: _Optional[_Union[Values, _Mapping]] = ..., leaves: _Optional[_Iterable[_Union[Leaf, _Mapping]]] = ..., fallback: _Optional[_Union[Curve, _Mapping]] = ..., average: _Optional[float] = ...) -> None: ...

class Values(_message.Message):
    __slots__ = ("texts", "booleans", "integers", "floats")
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    BOOLEANS_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    texts: _containers.RepeatedScalarFieldContainer[str]
    booleans: _containers.RepeatedScalarFieldContainer[bool]
    integers: _containers.RepeatedScalarFieldContainer[int]
    floats: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, texts: _Optional[_Iterable[str]] = ..., booleans: _Optional[_Iterable[bool]] = ..., integers: _Optional[_Iterable[int]] = ..., floats: _Optional[_Iterable[float]] = ...) -> None: ...

class Leaf(_message.Message):
    __slots__ = ("conditions", "curve")
    CONDITIONS_FIELD_NUMBER: _ClassVar[int]
    CURVE_FIELD_NUMBER: _ClassVar[int]
    conditions: _containers.RepeatedCompositeFieldContainer[Condition]
    curve: Curve
    def __init__(self, conditions: _Optional[_Iterable[_Union[Condition, _Mapping]]] = ..., curve: _Optional[_Union[Curve, _Mapping]] = ...) -> None: ...

class Condition(_message.Message):
    __slots__ = ("feature", "missing", "interval", "level_set")
    FEATURE_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    LEVEL_SET_FIELD_NUMBER: _ClassVar[int]
    feature: int
    missing: bool
    interval: Interval
    level_set: LevelSet
    def __init__(self, feature: _Optional[int] = ..., missing: bool = ..., interval: _Optional[_Union[Interval, _Mapping]] = ..., level_set: _Optional[_Union[LevelSet, _Mapping]] = ...) -> None: ...

class Interval(_message.Message):
    __slots__ = ("lo", "hi", "lo_closed", "hi_closed")
    LO_FIELD_NUMBER: _ClassVar[int]
    HI_FIELD_NUMBER: _ClassVar[int]
    LO_CLOSED_FIELD_NUMBER: _ClassVar[int]
    HI_CLOSED_FIELD_NUMBER: _ClassVar[int]
    lo: float
    hi: float
    lo_closed: bool
    hi_closed: bool
    def __init__(self, lo: _Optional[float] = ..., hi: _Optional[float] = ..., lo_closed: bool = ..., hi_closed: bool = ...) -> None: ...

class LevelSet(_message.Message):
    __slots__ = ("levels", "negated")
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    NEGATED_FIELD_NUMBER: _ClassVar[int]
    levels: _containers.RepeatedScalarFieldContainer[float]
    negated: bool
    def __init__(self, levels: _Optional[_Iterable[float]] = ..., negated: bool = ...) -> None: ...

class Curve(_message.Message):
    __slots__ = ("kind", "x", "y", "other", "missing", "slope_below", "slope_above", "spread")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[Curve.Kind]
        KIND_STEP: _ClassVar[Curve.Kind]
        KIND_LINEAR: _ClassVar[Curve.Kind]
        KIND_LEVELS: _ClassVar[Curve.Kind]
    KIND_UNSPECIFIED: Curve.Kind
    KIND_STEP: Curve.Kind
    KIND_LINEAR: Curve.Kind
    KIND_LEVELS: Curve.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    SLOPE_BELOW_FIELD_NUMBER: _ClassVar[int]
    SLOPE_ABOVE_FIELD_NUMBER: _ClassVar[int]
    SPREAD_FIELD_NUMBER: _ClassVar[int]
    kind: Curve.Kind
    x: _containers.RepeatedScalarFieldContainer[float]
    y: _containers.RepeatedScalarFieldContainer[float]
    other: float
    missing: float
    slope_below: float
    slope_above: float
    spread: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, kind: _Optional[_Union[Curve.Kind, str]] = ..., x: _Optional[_Iterable[float]] = ..., y: _Optional[_Iterable[float]] = ..., other: _Optional[float] = ..., missing: _Optional[float] = ..., slope_below: _Optional[float] = ..., slope_above: _Optional[float] = ..., spread: _Optional[_Iterable[float]] = ...) -> None: ...

class Summary(_message.Message):
    __slots__ = ("rows", "features")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    rows: int
    features: _containers.RepeatedCompositeFieldContainer[FeatureSummary]
    def __init__(self, rows: _Optional[int] = ..., features: _Optional[_Iterable[_Union[FeatureSummary, _Mapping]]] = ...) -> None: ...

class FeatureSummary(_message.Message):
    __slots__ = ("importance", "region_shares", "edges", "histogram", "missing_share")
    IMPORTANCE_FIELD_NUMBER: _ClassVar[int]
    REGION_SHARES_FIELD_NUMBER: _ClassVar[int]
    EDGES_FIELD_NUMBER: _ClassVar[int]
    HISTOGRAM_FIELD_NUMBER: _ClassVar[int]
    MISSING_SHARE_FIELD_NUMBER: _ClassVar[int]
    importance: float
    region_shares: _containers.RepeatedScalarFieldContainer[float]
    edges: _containers.RepeatedScalarFieldContainer[float]
    histogram: _containers.RepeatedScalarFieldContainer[float]
    missing_share: float
    def __init__(self, importance: _Optional[float] = ..., region_shares: _Optional[_Iterable[float]] = ..., edges: _Optional[_Iterable[float]] = ..., histogram: _Optional[_Iterable[float]] = ..., missing_share: _Optional[float] = ...) -> None: ...
