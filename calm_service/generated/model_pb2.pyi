from calm_service.generated import calibrator_pb2 as _calibrator_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ModelFile(_message.Message):
    __slots__ = ("function", "classes", "target", "summary", "calibrator", "calibrate_by", "logit_source", "baseline", "reason_groups", "provenance", "monotone", "logit_columns")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    CALIBRATOR_FIELD_NUMBER: _ClassVar[int]
    CALIBRATE_BY_FIELD_NUMBER: _ClassVar[int]
    LOGIT_SOURCE_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    REASON_GROUPS_FIELD_NUMBER: _ClassVar[int]
    PROVENANCE_FIELD_NUMBER: _ClassVar[int]
    MONOTONE_FIELD_NUMBER: _ClassVar[int]
    LOGIT_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    function: Function
    classes: Values
    target: str
    summary: Summary
    calibrator: _calibrator_pb2.Calibrator
    calibrate_by: str
    logit_source: str
    baseline: Background
    reason_groups: _containers.RepeatedCompositeFieldContainer[ReasonGroup]
    provenance: Provenance
    monotone: _containers.RepeatedScalarFieldContainer[int]
    logit_columns: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, function: _Optional[_Union[Function, _Mapping]] = ..., classes: _Optional[_Union[Values, _Mapping]] = ..., target: _Optional[str] = ..., summary: _Optional[_Union[Summary, _Mapping]] = ..., calibrator: _Optional[_Union[_calibrator_pb2.Calibrator, _Mapping]] = ..., calibrate_by: _Optional[str] = ..., logit_source: _Optional[str] = ..., baseline: _Optional[_Union[Background, _Mapping]] = ..., reason_groups: _Optional[_Iterable[_Union[ReasonGroup, _Mapping]]] = ..., provenance: _Optional[_Union[Provenance, _Mapping]] = ..., monotone: _Optional[_Iterable[int]] = ..., logit_columns: _Optional[_Iterable[str]] = ...) -> None: ...

class Function(_message.Message):
    __slots__ = ("intercept", "logit_link", "features", "link", "further_intercepts", "pairs", "offset", "exposure")
    class Link(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        LINK_UNSPECIFIED: _ClassVar[Function.Link]
        LINK_LOG: _ClassVar[Function.Link]
        LINK_SOFTMAX: _ClassVar[Function.Link]
    LINK_UNSPECIFIED: Function.Link
    LINK_LOG: Function.Link
    LINK_SOFTMAX: Function.Link
    INTERCEPT_FIELD_NUMBER: _ClassVar[int]
    LOGIT_LINK_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    FURTHER_INTERCEPTS_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    EXPOSURE_FIELD_NUMBER: _ClassVar[int]
    intercept: float
    logit_link: bool
    features: _containers.RepeatedCompositeFieldContainer[Feature]
    link: Function.Link
    further_intercepts: _containers.RepeatedScalarFieldContainer[float]
    pairs: _containers.RepeatedCompositeFieldContainer[Pair]
    offset: str
    exposure: str
    def __init__(self, intercept: _Optional[float] = ..., logit_link: bool = ..., features: _Optional[_Iterable[_Union[Feature, _Mapping]]] = ..., link: _Optional[_Union[Function.Link, str]] = ..., further_intercepts: _Optional[_Iterable[float]] = ..., pairs: _Optional[_Iterable[_Union[Pair, _Mapping]]] = ..., offset: _Optional[str] = ..., exposure: _Optional[str] = ...) -> None: ...

class Feature(_message.Message):
    __slots__ = ("name", "levels", "leaves", "fallback", "average", "further_fallbacks", "further_averages", "verbatim")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    LEAVES_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_FIELD_NUMBER: _ClassVar[int]
    AVERAGE_FIELD_NUMBER: _ClassVar[int]
    FURTHER_FALLBACKS_FIELD_NUMBER: _ClassVar[int]
    FURTHER_AVERAGES_FIELD_NUMBER: _ClassVar[int]
    VERBATIM_FIELD_NUMBER: _ClassVar[int]
    name: str
    levels: Values
    leaves: _containers.RepeatedCompositeFieldContainer[Leaf]
    fallback: Curve
    average: float
    further_fallbacks: _containers.RepeatedCompositeFieldContainer[Curve]
    further_averages: _containers.RepeatedScalarFieldContainer[float]
    verbatim: bool
    def __init__(self, name: _Optional[str] = ..., levels: _Optional[_Union[Values, _Mapping]] = ..., leaves: _Optional[_Iterable[_Union[Leaf, _Mapping]]] = ..., fallback: _Optional[_Union[Curve, _Mapping]] = ..., average: _Optional[float] = ..., further_fallbacks: _Optional[_Iterable[_Union[Curve, _Mapping]]] = ..., further_averages: _Optional[_Iterable[float]] = ..., verbatim: bool = ...) -> None: ...

class Pair(_message.Message):
    __slots__ = ("features", "axes", "shape", "values")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    features: _containers.RepeatedScalarFieldContainer[int]
    axes: _containers.RepeatedCompositeFieldContainer[Curve]
    shape: _containers.RepeatedScalarFieldContainer[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, features: _Optional[_Iterable[int]] = ..., axes: _Optional[_Iterable[_Union[Curve, _Mapping]]] = ..., shape: _Optional[_Iterable[int]] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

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
    __slots__ = ("conditions", "curve", "further_curves")
    CONDITIONS_FIELD_NUMBER: _ClassVar[int]
    CURVE_FIELD_NUMBER: _ClassVar[int]
    FURTHER_CURVES_FIELD_NUMBER: _ClassVar[int]
    conditions: _containers.RepeatedCompositeFieldContainer[Condition]
    curve: Curve
    further_curves: _containers.RepeatedCompositeFieldContainer[Curve]
    def __init__(self, conditions: _Optional[_Iterable[_Union[Condition, _Mapping]]] = ..., curve: _Optional[_Union[Curve, _Mapping]] = ..., further_curves: _Optional[_Iterable[_Union[Curve, _Mapping]]] = ...) -> None: ...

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
    __slots__ = ("kind", "x", "y", "other", "missing", "slope_below", "slope_above", "spread", "coverage", "special", "unseen")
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
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    SPECIAL_FIELD_NUMBER: _ClassVar[int]
    UNSEEN_FIELD_NUMBER: _ClassVar[int]
    kind: Curve.Kind
    x: _containers.RepeatedScalarFieldContainer[float]
    y: _containers.RepeatedScalarFieldContainer[float]
    other: float
    missing: float
    slope_below: float
    slope_above: float
    spread: _containers.RepeatedScalarFieldContainer[float]
    coverage: float
    special: _containers.RepeatedScalarFieldContainer[float]
    unseen: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, kind: _Optional[_Union[Curve.Kind, str]] = ..., x: _Optional[_Iterable[float]] = ..., y: _Optional[_Iterable[float]] = ..., other: _Optional[float] = ..., missing: _Optional[float] = ..., slope_below: _Optional[float] = ..., slope_above: _Optional[float] = ..., spread: _Optional[_Iterable[float]] = ..., coverage: _Optional[float] = ..., special: _Optional[_Iterable[float]] = ..., unseen: _Optional[_Iterable[float]] = ...) -> None: ...

class Summary(_message.Message):
    __slots__ = ("rows", "features", "background", "digest", "scores")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    rows: int
    features: _containers.RepeatedCompositeFieldContainer[FeatureSummary]
    background: Background
    digest: str
    scores: _containers.RepeatedCompositeFieldContainer[ScoreHistogram]
    def __init__(self, rows: _Optional[int] = ..., features: _Optional[_Iterable[_Union[FeatureSummary, _Mapping]]] = ..., background: _Optional[_Union[Background, _Mapping]] = ..., digest: _Optional[str] = ..., scores: _Optional[_Iterable[_Union[ScoreHistogram, _Mapping]]] = ...) -> None: ...

class ScoreHistogram(_message.Message):
    __slots__ = ("cuts", "shares")
    CUTS_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    cuts: _containers.RepeatedScalarFieldContainer[float]
    shares: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, cuts: _Optional[_Iterable[float]] = ..., shares: _Optional[_Iterable[float]] = ...) -> None: ...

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

class Background(_message.Message):
    __slots__ = ("outputs", "importances")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    IMPORTANCES_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[OutputStatistics]
    importances: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, outputs: _Optional[_Iterable[_Union[OutputStatistics, _Mapping]]] = ..., importances: _Optional[_Iterable[float]] = ...) -> None: ...

class OutputStatistics(_message.Message):
    __slots__ = ("features", "pairs")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    features: _containers.RepeatedCompositeFieldContainer[FeatureStatistics]
    pairs: _containers.RepeatedCompositeFieldContainer[PairStatistics]
    def __init__(self, features: _Optional[_Iterable[_Union[FeatureStatistics, _Mapping]]] = ..., pairs: _Optional[_Iterable[_Union[PairStatistics, _Mapping]]] = ...) -> None: ...

class FeatureStatistics(_message.Message):
    __slots__ = ("mean", "leaves")
    MEAN_FIELD_NUMBER: _ClassVar[int]
    LEAVES_FIELD_NUMBER: _ClassVar[int]
    mean: float
    leaves: _containers.RepeatedCompositeFieldContainer[LeafStatistics]
    def __init__(self, mean: _Optional[float] = ..., leaves: _Optional[_Iterable[_Union[LeafStatistics, _Mapping]]] = ...) -> None: ...

class LeafStatistics(_message.Message):
    __slots__ = ("shares", "means")
    SHARES_FIELD_NUMBER: _ClassVar[int]
    MEANS_FIELD_NUMBER: _ClassVar[int]
    shares: _containers.RepeatedScalarFieldContainer[float]
    means: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, shares: _Optional[_Iterable[float]] = ..., means: _Optional[_Iterable[float]] = ...) -> None: ...

class PairStatistics(_message.Message):
    __slots__ = ("first_shares", "second_shares", "mean")
    FIRST_SHARES_FIELD_NUMBER: _ClassVar[int]
    SECOND_SHARES_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    first_shares: _containers.RepeatedScalarFieldContainer[float]
    second_shares: _containers.RepeatedScalarFieldContainer[float]
    mean: float
    def __init__(self, first_shares: _Optional[_Iterable[float]] = ..., second_shares: _Optional[_Iterable[float]] = ..., mean: _Optional[float] = ...) -> None: ...

class ReasonGroup(_message.Message):
    __slots__ = ("name", "features")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    name: str
    features: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., features: _Optional[_Iterable[int]] = ...) -> None: ...

class Provenance(_message.Message):
    __slots__ = ("release", "settings", "rows", "table_hash", "held_out", "parent_digest")
    class Setting(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: str
        value: str
        def __init__(self, name: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class Score(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: str
        value: float
        def __init__(self, name: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    TABLE_HASH_FIELD_NUMBER: _ClassVar[int]
    HELD_OUT_FIELD_NUMBER: _ClassVar[int]
    PARENT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    release: str
    settings: _containers.RepeatedCompositeFieldContainer[Provenance.Setting]
    rows: int
    table_hash: str
    held_out: _containers.RepeatedCompositeFieldContainer[Provenance.Score]
    parent_digest: str
    def __init__(self, release: _Optional[str] = ..., settings: _Optional[_Iterable[_Union[Provenance.Setting, _Mapping]]] = ..., rows: _Optional[int] = ..., table_hash: _Optional[str] = ..., held_out: _Optional[_Iterable[_Union[Provenance.Score, _Mapping]]] = ..., parent_digest: _Optional[str] = ...) -> None: ...
