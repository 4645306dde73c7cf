from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Direction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DIRECTION_UP: _ClassVar[Direction]
    DIRECTION_DOWN: _ClassVar[Direction]
    DIRECTION_EITHER: _ClassVar[Direction]
DIRECTION_UP: Direction
DIRECTION_DOWN: Direction
DIRECTION_EITHER: Direction

class ScoreRequest(_message.Message):
    __slots__ = ("arrow", "float64_rows", "float32_rows", "columns", "width", "model", "version", "id", "id_column", "routing_key", "edition", "contributions", "term_values", "reasons", "direction", "strict", "continues", "bundle")
    ARROW_FIELD_NUMBER: _ClassVar[int]
    FLOAT64_ROWS_FIELD_NUMBER: _ClassVar[int]
    FLOAT32_ROWS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    ID_COLUMN_FIELD_NUMBER: _ClassVar[int]
    ROUTING_KEY_FIELD_NUMBER: _ClassVar[int]
    EDITION_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    TERM_VALUES_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    CONTINUES_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    arrow: bytes
    float64_rows: bytes
    float32_rows: bytes
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    width: int
    model: str
    version: int
    id: str
    id_column: str
    routing_key: str
    edition: int
    contributions: bool
    term_values: bool
    reasons: int
    direction: Direction
    strict: bool
    continues: bool
    bundle: _containers.RepeatedCompositeFieldContainer[ScoreRequest]
    def __init__(self, arrow: _Optional[bytes] = ..., float64_rows: _Optional[bytes] = ..., float32_rows: _Optional[bytes] = ..., columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., width: _Optional[int] = ..., model: _Optional[str] = ..., version: _Optional[int] = ..., id: _Optional[str] = ..., id_column: _Optional[str] = ..., routing_key: _Optional[str] = ..., edition: _Optional[int] = ..., contributions: bool = ..., term_values: bool = ..., reasons: _Optional[int] = ..., direction: _Optional[_Union[Direction, str]] = ..., strict: bool = ..., continues: bool = ..., bundle: _Optional[_Iterable[_Union[ScoreRequest, _Mapping]]] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("numbers", "integers", "booleans", "texts", "name", "nulls")
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    BOOLEANS_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NULLS_FIELD_NUMBER: _ClassVar[int]
    numbers: _containers.RepeatedScalarFieldContainer[float]
    integers: _containers.RepeatedScalarFieldContainer[int]
    booleans: _containers.RepeatedScalarFieldContainer[bool]
    texts: _containers.RepeatedScalarFieldContainer[str]
    name: str
    nulls: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, numbers: _Optional[_Iterable[float]] = ..., integers: _Optional[_Iterable[int]] = ..., booleans: _Optional[_Iterable[bool]] = ..., texts: _Optional[_Iterable[str]] = ..., name: _Optional[str] = ..., nulls: _Optional[_Iterable[int]] = ...) -> None: ...

class ScoreResponse(_message.Message):
    __slots__ = ("score", "prediction", "probability", "class_index", "flags", "contributions", "term_values", "reason_features", "reason_regions", "reason_amounts", "id", "error", "rows", "feature_count", "reason_count", "term_count", "output_count", "classes", "bundle", "missing", "unseen", "version", "digest", "calibrator_revision", "warning")
    SCORE_FIELD_NUMBER: _ClassVar[int]
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    CLASS_INDEX_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    TERM_VALUES_FIELD_NUMBER: _ClassVar[int]
    REASON_FEATURES_FIELD_NUMBER: _ClassVar[int]
    REASON_REGIONS_FIELD_NUMBER: _ClassVar[int]
    REASON_AMOUNTS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    FEATURE_COUNT_FIELD_NUMBER: _ClassVar[int]
    REASON_COUNT_FIELD_NUMBER: _ClassVar[int]
    TERM_COUNT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_COUNT_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    UNSEEN_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    CALIBRATOR_REVISION_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    score: _containers.RepeatedScalarFieldContainer[float]
    prediction: _containers.RepeatedScalarFieldContainer[float]
    probability: _containers.RepeatedScalarFieldContainer[float]
    class_index: _containers.RepeatedScalarFieldContainer[int]
    flags: _containers.RepeatedScalarFieldContainer[int]
    contributions: _containers.RepeatedScalarFieldContainer[float]
    term_values: _containers.RepeatedScalarFieldContainer[float]
    reason_features: _containers.RepeatedScalarFieldContainer[int]
    reason_regions: _containers.RepeatedScalarFieldContainer[int]
    reason_amounts: _containers.RepeatedScalarFieldContainer[float]
    id: str
    error: Error
    rows: int
    feature_count: int
    reason_count: int
    term_count: int
    output_count: int
    classes: _containers.RepeatedCompositeFieldContainer[Scalar]
    bundle: _containers.RepeatedCompositeFieldContainer[ScoreResponse]
    missing: _containers.RepeatedCompositeFieldContainer[FeatureCount]
    unseen: _containers.RepeatedCompositeFieldContainer[FeatureCount]
    version: int
    digest: str
    calibrator_revision: int
    warning: str
    def __init__(self, score: _Optional[_Iterable[float]] = ..., prediction: _Optional[_Iterable[float]] = ..., probability: _Optional[_Iterable[float]] = ..., class_index: _Optional[_Iterable[int]] = ..., flags: _Optional[_Iterable[int]] = ..., contributions: _Optional[_Iterable[float]] = ..., term_values: _Optional[_Iterable[float]] = ..., reason_features: _Optional[_Iterable[int]] = ..., reason_regions: _Optional[_Iterable[int]] = ..., reason_amounts: _Optional[_Iterable[float]] = ..., id: _Optional[str] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., rows: _Optional[int] = ..., feature_count: _Optional[int] = ..., reason_count: _Optional[int] = ..., term_count: _Optional[int] = ..., output_count: _Optional[int] = ..., classes: _Optional[_Iterable[_Union[Scalar, _Mapping]]] = ..., bundle: _Optional[_Iterable[_Union[ScoreResponse, _Mapping]]] = ..., missing: _Optional[_Iterable[_Union[FeatureCount, _Mapping]]] = ..., unseen: _Optional[_Iterable[_Union[FeatureCount, _Mapping]]] = ..., version: _Optional[int] = ..., digest: _Optional[str] = ..., calibrator_revision: _Optional[int] = ..., warning: _Optional[str] = ...) -> None: ...

class FeatureCount(_message.Message):
    __slots__ = ("feature", "count")
    FEATURE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    feature: str
    count: int
    def __init__(self, feature: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class Scalar(_message.Message):
    __slots__ = ("text", "integer", "number", "boolean")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    BOOLEAN_FIELD_NUMBER: _ClassVar[int]
    text: str
    integer: int
    number: float
    boolean: bool
    def __init__(self, text: _Optional[str] = ..., integer: _Optional[int] = ..., number: _Optional[float] = ..., boolean: bool = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message", "row", "column", "retryable")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    ROW_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    RETRYABLE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    row: int
    column: str
    retryable: bool
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., row: _Optional[int] = ..., column: _Optional[str] = ..., retryable: bool = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[ModelStatus]
    def __init__(self, models: _Optional[_Iterable[_Union[ModelStatus, _Mapping]]] = ...) -> None: ...

class ModelStatus(_message.Message):
    __slots__ = ("name", "version", "ready", "digest", "problem")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    ready: bool
    digest: str
    problem: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., ready: bool = ..., digest: _Optional[str] = ..., problem: _Optional[str] = ...) -> None: ...

class DescribeModelRequest(_message.Message):
    __slots__ = ("model", "version")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: int
    def __init__(self, model: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class DescribeModelResponse(_message.Message):
    __slots__ = ("name", "version", "digest", "calibrator_revision", "input_names", "features", "link", "intercept", "class_intercepts", "baseline", "classes", "target", "calibrate_by", "checksum", "term_names", "reason_names", "offset", "exposure", "logit_source")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    CALIBRATOR_REVISION_FIELD_NUMBER: _ClassVar[int]
    INPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    INTERCEPT_FIELD_NUMBER: _ClassVar[int]
    CLASS_INTERCEPTS_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    CALIBRATE_BY_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    TERM_NAMES_FIELD_NUMBER: _ClassVar[int]
    REASON_NAMES_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    EXPOSURE_FIELD_NUMBER: _ClassVar[int]
    LOGIT_SOURCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    digest: str
    calibrator_revision: int
    input_names: _containers.RepeatedScalarFieldContainer[str]
    features: _containers.RepeatedCompositeFieldContainer[FeatureInfo]
    link: str
    intercept: float
    class_intercepts: _containers.RepeatedScalarFieldContainer[float]
    baseline: _containers.RepeatedScalarFieldContainer[float]
    classes: _containers.RepeatedCompositeFieldContainer[Scalar]
    target: str
    calibrate_by: str
    checksum: str
    term_names: _containers.RepeatedScalarFieldContainer[str]
    reason_names: _containers.RepeatedScalarFieldContainer[str]
    offset: str
    exposure: str
    logit_source: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., digest: _Optional[str] = ..., calibrator_revision: _Optional[int] = ..., input_names: _Optional[_Iterable[str]] = ..., features: _Optional[_Iterable[_Union[FeatureInfo, _Mapping]]] = ..., link: _Optional[str] = ..., intercept: _Optional[float] = ..., class_intercepts: _Optional[_Iterable[float]] = ..., baseline: _Optional[_Iterable[float]] = ..., classes: _Optional[_Iterable[_Union[Scalar, _Mapping]]] = ..., target: _Optional[str] = ..., calibrate_by: _Optional[str] = ..., checksum: _Optional[str] = ..., term_names: _Optional[_Iterable[str]] = ..., reason_names: _Optional[_Iterable[str]] = ..., offset: _Optional[str] = ..., exposure: _Optional[str] = ..., logit_source: _Optional[str] = ...) -> None: ...

class FeatureInfo(_message.Message):
    __slots__ = ("name", "categorical", "levels", "regions", "learned_missing", "verbatim")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CATEGORICAL_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    LEARNED_MISSING_FIELD_NUMBER: _ClassVar[int]
    VERBATIM_FIELD_NUMBER: _ClassVar[int]
    name: str
    categorical: bool
    levels: _containers.RepeatedCompositeFieldContainer[Scalar]
    regions: _containers.RepeatedScalarFieldContainer[str]
    learned_missing: bool
    verbatim: bool
    def __init__(self, name: _Optional[str] = ..., categorical: bool = ..., levels: _Optional[_Iterable[_Union[Scalar, _Mapping]]] = ..., regions: _Optional[_Iterable[str]] = ..., learned_missing: bool = ..., verbatim: bool = ...) -> None: ...

class GetInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetInfoResponse(_message.Message):
    __slots__ = ("release", "simd", "workers", "limits")
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    SIMD_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    release: str
    simd: str
    workers: int
    limits: Limits
    def __init__(self, release: _Optional[str] = ..., simd: _Optional[str] = ..., workers: _Optional[int] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("max_message_bytes", "max_rows", "max_decoded_bytes", "max_streams", "max_bytes_in_flight")
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_ROWS_FIELD_NUMBER: _ClassVar[int]
    MAX_DECODED_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_STREAMS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    max_message_bytes: int
    max_rows: int
    max_decoded_bytes: int
    max_streams: int
    max_bytes_in_flight: int
    def __init__(self, max_message_bytes: _Optional[int] = ..., max_rows: _Optional[int] = ..., max_decoded_bytes: _Optional[int] = ..., max_streams: _Optional[int] = ..., max_bytes_in_flight: _Optional[int] = ...) -> None: ...
