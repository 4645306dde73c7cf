"""What a worker says of itself and of its models."""

from dataclasses import dataclass, fields
from typing import Any

from calm_service.generated import scoring_pb2 as pb
from calm_service.model.schema import Feature, Level, Schema
from calm_service.model.wording import describe_rule
from calm_service.scoring.model import Model
from calm_service.wire.limits import WorkerLimits


@dataclass(frozen=True, kw_only=True)
class WorkerInfo:
    release: str
    simd: str
    """The kernels' back end, such as "avx2"."""
    workers: int
    """The number of processes behind the port."""
    limits: WorkerLimits


@dataclass(frozen=True, kw_only=True)
class ModelStatus:
    """One version of a model in a worker's repository."""

    name: str
    version: int
    ready: bool
    digest: str
    """Empty unless it is `ready`."""
    problem: str
    """What is wrong with its file. If it is `ready` all the same, it serves the last good one."""


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model on a worker. Members mean what `Model`'s do."""

    name: str
    version: int
    digest: str
    checksum: str
    """Changes with the model or with the calibrator in its file."""
    calibrator_revision: int
    schema: Schema
    input_names: tuple[str, ...]
    regions: tuple[tuple[str, ...], ...]
    """For each feature, its regions' rules in words. An unsplit feature has none."""
    learned_missing: tuple[bool, ...]
    """For each feature, whether `strict` takes a missing value in it."""
    link: str
    intercept: float
    classes: tuple[Level, ...] | None
    target: str | None
    calibrate_by: str | None

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.schema)


def describe(name: str, version: int, model: Model, checksum: str) -> pb.DescribeModelResponse:
    terms = model.terms()
    features = (
        pb.FeatureInfo(
            name=feature.name,
            categorical=feature.levels is not None,
            levels=map(to_scalar, feature.levels or ()),
            regions=(describe_rule(leaf.rule, model.schema) for leaf in term.leaves),
            learned_missing=learned,
        )
        for feature, term, learned in zip(
            model.schema, terms.features, terms.learned_missing(), strict=True
        )
    )
    return pb.DescribeModelResponse(
        name=name,
        version=version,
        digest=model.digest,
        checksum=checksum,
        calibrator_revision=model.calibrator_revision,
        input_names=model.input_names,
        features=features,
        link=model.link,
        intercept=model.intercept,
        classes=None if model.classes is None else map(to_scalar, model.classes),
        target=model.target,
        calibrate_by=model.calibrate_by,
    )


def read_description(message: pb.DescribeModelResponse) -> ModelInfo:
    return ModelInfo(
        name=message.name,
        version=message.version,
        digest=message.digest,
        checksum=message.checksum,
        calibrator_revision=message.calibrator_revision,
        schema=tuple(
            Feature(f.name, tuple(map(from_scalar, f.levels)) if f.categorical else None)
            for f in message.features
        ),
        input_names=tuple(message.input_names),
        regions=tuple(tuple(feature.regions) for feature in message.features),
        learned_missing=tuple(feature.learned_missing for feature in message.features),
        link=message.link,
        intercept=message.intercept,
        classes=tuple(map(from_scalar, message.classes)) or None,
        target=message.target if message.HasField("target") else None,
        calibrate_by=message.calibrate_by if message.HasField("calibrate_by") else None,
    )


def read_info(message: pb.GetInfoResponse) -> WorkerInfo:
    limits = WorkerLimits(**_fields_of(WorkerLimits, message.limits))
    return WorkerInfo(
        release=message.release, simd=message.simd, workers=message.workers, limits=limits
    )


def read_statuses(message: pb.ListModelsResponse) -> list[ModelStatus]:
    return [ModelStatus(**_fields_of(ModelStatus, status)) for status in message.models]


def _fields_of(kind: Any, message: object) -> dict[str, Any]:
    return {field.name: getattr(message, field.name) for field in fields(kind)}


def to_scalar(value: Level) -> pb.Scalar:
    if isinstance(value, str):
        return pb.Scalar(text=value)
    if isinstance(value, bool):
        return pb.Scalar(boolean=value)
    return pb.Scalar(integer=value) if isinstance(value, int) else pb.Scalar(number=value)


def from_scalar(scalar: pb.Scalar) -> Level:
    value: Level = getattr(scalar, scalar.WhichOneof("value") or "text")
    return value
