"""What a worker says of itself and of its models."""

import math
from dataclasses import dataclass

import numpy as np

from calm_service.definition.schema import Feature, Level, Schema
from calm_service.definition.wording import describe_rule
from calm_service.generated import scoring_pb2 as pb
from calm_service.model import Model
from calm_service.protocol.fields import filled
from calm_service.protocol.limits import WorkerLimits


@dataclass(frozen=True, kw_only=True)
class WorkerInfo:
    """What a worker says of itself."""

    release: str
    simd: str
    """The kernels' back end, such as "avx2"."""
    workers: int
    """The number of threads that serve the port."""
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
    intercept: float | tuple[float, ...]
    baseline: float | tuple[float, ...]
    """Like `intercept`, it has a number for each class under the softmax link."""
    term_names: tuple[str, ...]
    reason_names: tuple[str, ...]
    offset: str | None
    exposure: str | None
    classes: tuple[Level, ...] | None
    target: str | None
    calibrate_by: str | None
    logit_source: str | None

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.schema)


def describe(name: str, version: int, model: Model) -> pb.DescribeModelResponse:
    """The reply to `DescribeModel`, for a `model` that is served as `name` and `version`."""
    # Every class has the same regions.
    terms, is_softmax = model.definition.terms[0], model.link == "softmax"
    features = (
        pb.FeatureInfo(
            name=feature.name,
            categorical=feature.levels is not None,
            levels=map(to_scalar, feature.levels or ()),
            regions=(
                describe_rule(leaf.rule, model.schema, model.definition.summary)
                for leaf in term.leaves
            ),
            learned_missing=learned,
            verbatim=feature.verbatim,
        )
        for feature, term, learned in zip(
            model.schema, terms.features, model.predictor.learned_missing, strict=True
        )
    )
    return pb.DescribeModelResponse(
        name=name,
        version=version,
        digest=model.digest,
        checksum=model.checksum,
        calibrator_revision=model.calibrator_revision,
        input_names=model.input_names,
        features=features,
        link=model.link,
        intercept=math.nan if is_softmax else terms.intercept,
        class_intercepts=np.ravel(model.intercept) if is_softmax else None,
        baseline=np.ravel(model.baseline),
        term_names=model.term_names,
        reason_names=model.reason_names,
        offset=model.definition.inputs.offset,
        exposure=model.definition.inputs.exposure,
        classes=None if model.classes is None else map(to_scalar, model.classes),
        target=model.target,
        calibrate_by=model.calibrate_by,
        logit_source=model.logit_source,
    )


def read_description(message: pb.DescribeModelResponse) -> ModelInfo:
    """Read the reply to `DescribeModel`."""
    # A worker of release 1.0 sends no baseline, and no names of terms or reasons.
    names = [feature.name for feature in message.features]
    baseline = tuple(message.baseline or [message.intercept])
    return filled(
        ModelInfo,
        message,
        schema=tuple(
            Feature(
                f.name, tuple(map(from_scalar, f.levels)) if f.categorical else None, f.verbatim
            )
            for f in message.features
        ),
        input_names=tuple(message.input_names),
        regions=tuple(tuple(feature.regions) for feature in message.features),
        learned_missing=tuple(feature.learned_missing for feature in message.features),
        intercept=tuple(message.class_intercepts) or message.intercept,
        baseline=baseline if message.class_intercepts else baseline[0],
        term_names=tuple(message.term_names or names),
        reason_names=tuple(message.reason_names or names),
        classes=tuple(map(from_scalar, message.classes)) or None,
    )


def read_info(message: pb.GetInfoResponse) -> WorkerInfo:
    """Read the reply to `GetInfo`."""
    return filled(WorkerInfo, message, limits=filled(WorkerLimits, message.limits))


def read_statuses(message: pb.ListModelsResponse) -> list[ModelStatus]:
    """Read the reply to `ListModels`."""
    return [filled(ModelStatus, status) for status in message.models]


def to_scalar(value: Level) -> pb.Scalar:
    """A level or a class label as a message."""
    if isinstance(value, str):
        return pb.Scalar(text=value)
    if isinstance(value, bool):
        return pb.Scalar(boolean=value)
    return pb.Scalar(integer=value) if isinstance(value, int) else pb.Scalar(number=value)


def from_scalar(scalar: pb.Scalar) -> Level:
    """The level or class label in a message."""
    value: Level = getattr(scalar, scalar.WhichOneof("value") or "text")
    return value
