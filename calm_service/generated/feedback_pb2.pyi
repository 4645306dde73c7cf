from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FeedbackRequest(_message.Message):
    __slots__ = ("model", "digest", "ids", "logits", "labels", "category", "weights", "decided_at", "skip_unknown")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_FIELD_NUMBER: _ClassVar[int]
    SKIP_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    model: str
    digest: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    logits: _containers.RepeatedScalarFieldContainer[float]
    labels: _containers.RepeatedScalarFieldContainer[float]
    category: _containers.RepeatedScalarFieldContainer[str]
    weights: _containers.RepeatedScalarFieldContainer[float]
    decided_at: _containers.RepeatedScalarFieldContainer[float]
    skip_unknown: bool
    def __init__(self, model: _Optional[str] = ..., digest: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ..., logits: _Optional[_Iterable[float]] = ..., labels: _Optional[_Iterable[float]] = ..., category: _Optional[_Iterable[str]] = ..., weights: _Optional[_Iterable[float]] = ..., decided_at: _Optional[_Iterable[float]] = ..., skip_unknown: bool = ...) -> None: ...

class FeedbackResponse(_message.Message):
    __slots__ = ("learned", "corrected", "repeated", "warning", "held", "waiting", "hold_reason")
    LEARNED_FIELD_NUMBER: _ClassVar[int]
    CORRECTED_FIELD_NUMBER: _ClassVar[int]
    REPEATED_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    HOLD_REASON_FIELD_NUMBER: _ClassVar[int]
    learned: int
    corrected: int
    repeated: int
    warning: str
    held: int
    waiting: int
    hold_reason: str
    def __init__(self, learned: _Optional[int] = ..., corrected: _Optional[int] = ..., repeated: _Optional[int] = ..., warning: _Optional[str] = ..., held: _Optional[int] = ..., waiting: _Optional[int] = ..., hold_reason: _Optional[str] = ...) -> None: ...

class CalibrationRequest(_message.Message):
    __slots__ = ("model", "digest", "revision", "hold", "waiting")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    model: str
    digest: str
    revision: int
    hold: int
    waiting: bool
    def __init__(self, model: _Optional[str] = ..., digest: _Optional[str] = ..., revision: _Optional[int] = ..., hold: _Optional[int] = ..., waiting: bool = ...) -> None: ...

class CalibrationState(_message.Message):
    __slots__ = ("model", "digest", "calibrate_by", "half_life", "served_revision", "latest_revision", "frozen", "up_to_date", "revision", "made_at", "overall", "categories", "holds", "waiting")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    CALIBRATE_BY_FIELD_NUMBER: _ClassVar[int]
    HALF_LIFE_FIELD_NUMBER: _ClassVar[int]
    SERVED_REVISION_FIELD_NUMBER: _ClassVar[int]
    LATEST_REVISION_FIELD_NUMBER: _ClassVar[int]
    FROZEN_FIELD_NUMBER: _ClassVar[int]
    UP_TO_DATE_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    MADE_AT_FIELD_NUMBER: _ClassVar[int]
    OVERALL_FIELD_NUMBER: _ClassVar[int]
    CATEGORIES_FIELD_NUMBER: _ClassVar[int]
    HOLDS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    model: str
    digest: str
    calibrate_by: str
    half_life: float
    served_revision: int
    latest_revision: int
    frozen: bool
    up_to_date: bool
    revision: int
    made_at: float
    overall: CategoryState
    categories: _containers.RepeatedCompositeFieldContainer[CategoryState]
    holds: _containers.RepeatedCompositeFieldContainer[HeldFeedback]
    waiting: int
    def __init__(self, model: _Optional[str] = ..., digest: _Optional[str] = ..., calibrate_by: _Optional[str] = ..., half_life: _Optional[float] = ..., served_revision: _Optional[int] = ..., latest_revision: _Optional[int] = ..., frozen: bool = ..., up_to_date: bool = ..., revision: _Optional[int] = ..., made_at: _Optional[float] = ..., overall: _Optional[_Union[CategoryState, _Mapping]] = ..., categories: _Optional[_Iterable[_Union[CategoryState, _Mapping]]] = ..., holds: _Optional[_Iterable[_Union[HeldFeedback, _Mapping]]] = ..., waiting: _Optional[int] = ...) -> None: ...

class HeldFeedback(_message.Message):
    __slots__ = ("number", "events", "reason", "since")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    number: int
    events: int
    reason: str
    since: float
    def __init__(self, number: _Optional[int] = ..., events: _Optional[int] = ..., reason: _Optional[str] = ..., since: _Optional[float] = ...) -> None: ...

class CategoryState(_message.Message):
    __slots__ = ("category", "events", "weight", "positives", "slope", "bias", "log_loss_before", "log_loss_after")
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    POSITIVES_FIELD_NUMBER: _ClassVar[int]
    SLOPE_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    LOG_LOSS_BEFORE_FIELD_NUMBER: _ClassVar[int]
    LOG_LOSS_AFTER_FIELD_NUMBER: _ClassVar[int]
    category: str
    events: int
    weight: float
    positives: float
    slope: float
    bias: float
    log_loss_before: float
    log_loss_after: float
    def __init__(self, category: _Optional[str] = ..., events: _Optional[int] = ..., weight: _Optional[float] = ..., positives: _Optional[float] = ..., slope: _Optional[float] = ..., bias: _Optional[float] = ..., log_loss_before: _Optional[float] = ..., log_loss_after: _Optional[float] = ...) -> None: ...

class ExportResponse(_message.Message):
    __slots__ = ("file", "revision")
    FILE_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    file: bytes
    revision: int
    def __init__(self, file: _Optional[bytes] = ..., revision: _Optional[int] = ...) -> None: ...
