"""A model's definition as a protobuf message, and back."""

from dataclasses import asdict
from typing import Any

import numpy as np

from calm_service.definition.background import (
    Background,
    FeatureStatistics,
    LeafStatistics,
    OutputStatistics,
    PairStatistics,
)
from calm_service.definition.definition import Definition, ReasonGroup
from calm_service.definition.inputs import MAX_FEATURES
from calm_service.definition.output import Output
from calm_service.definition.provenance import Provenance
from calm_service.definition.summary import FeatureSummary, ScoreHistogram, Summary
from calm_service.errors import ModelError
from calm_service.format.function import (
    function_message,
    read_function,
    read_values,
    values_message,
)
from calm_service.generated import model_pb2 as pb


def to_message(definition: Definition) -> pb.ModelFile:
    if definition.logit_source is not None and definition.link == "softmax":
        return pb.ModelFile(
            logit_source=definition.logit_source,
            logit_columns=definition.feature_names,
            classes=values_message(definition.classes),
        )
    if definition.logit_source is not None:
        return pb.ModelFile(logit_source=definition.logit_source)
    summary, baseline, provenance = definition.summary, definition.baseline, definition.provenance
    directions = [int(term.monotone) for term in definition.terms[0].features]
    return pb.ModelFile(
        function=function_message(definition.inputs, definition.terms),
        classes=values_message(definition.classes),
        target=definition.target,
        summary=_summary_message(summary) if summary else None,
        baseline=_background_message(baseline) if baseline else None,
        reason_groups=[pb.ReasonGroup(name=n, features=js) for n, js in definition.reason_groups],
        provenance=_provenance_message(provenance) if provenance else None,
        monotone=directions if any(directions) else (),
    )


def from_message(message: pb.ModelFile) -> Definition:
    if message.HasField("logit_source"):
        columns, classes = message.logit_columns, read_values(message, "classes")
        return Definition.of_logits(message.logit_source, columns, classes)
    if max(len(message.function.features), len(message.summary.features)) > MAX_FEATURES:
        raise ModelError(f"it has more than {MAX_FEATURES} features")
    inputs, terms = read_function(message.function)
    if message.monotone:
        if len(message.monotone) != len(inputs.schema):
            raise ModelError("its monotone constraints do not fit its features")
        terms = tuple(one.constrained(message.monotone) for one in terms)
    target = message.target if message.HasField("target") else None
    return Definition(
        inputs,
        terms,
        Output(read_values(message, "classes"), target),
        _summary(message.summary) if message.HasField("summary") else None,
        _background(message.baseline, len(inputs.schema)) if message.HasField("baseline") else None,
        tuple(ReasonGroup(group.name, tuple(group.features)) for group in message.reason_groups),
        _provenance(message.provenance) if message.HasField("provenance") else None,
    )


def _summary_message(summary: Summary) -> pb.Summary:
    features = [
        pb.FeatureSummary(**{name: np.asarray(value).tolist() for name, value in vars(f).items()})
        for f in summary.features
    ]
    background = _background_message(summary.background) if summary.background else None
    return pb.Summary(
        rows=summary.rows,
        features=features,
        background=background,
        digest=summary.digest,
        scores=[{"cuts": h.cuts.tolist(), "shares": h.shares.tolist()} for h in summary.scores],
    )


def _summary(message: pb.Summary) -> Summary:
    features = []
    for f in message.features:
        shares, edges, histogram = map(np.array, (f.region_shares, f.edges, f.histogram))
        features.append(FeatureSummary(f.importance, shares, edges, histogram, f.missing_share))
    return Summary(
        message.rows,
        tuple(features),
        _background(message.background, len(features)) if message.HasField("background") else None,
        message.digest if message.HasField("digest") else None,
        tuple(ScoreHistogram(np.array(h.cuts), np.array(h.shares)) for h in message.scores),
    )


def _background_message(background: Background) -> pb.Background:
    # The statistics' fields have the names of the messages' fields.
    return pb.Background(**asdict(background))


def _background(message: pb.Background, features: int) -> Background:
    importances = np.array(message.importances)
    if len(importances) not in (0, features) or not np.all(
        (importances >= 0) & (importances < np.inf)
    ):
        raise ModelError("its importances do not fit its features")
    outputs = tuple(
        OutputStatistics(
            tuple(map(_feature_statistics, output.features)),
            tuple(
                PairStatistics(np.array(p.first_shares), np.array(p.second_shares), p.mean)
                for p in output.pairs
            ),
        )
        for output in message.outputs
    )
    return Background(outputs, importances if len(importances) else None)


def _feature_statistics(message: pb.FeatureStatistics) -> FeatureStatistics:
    leaves = (LeafStatistics(np.array(one.shares), np.array(one.means)) for one in message.leaves)
    return FeatureStatistics(message.mean, tuple(leaves))


def _provenance_message(provenance: Provenance) -> pb.Provenance:
    named: dict[str, Any] = {
        field: [{"name": name, "value": value} for name, value in vars(provenance)[field].items()]
        for field in ("settings", "held_out")
    }
    return pb.Provenance(**vars(provenance) | named)


def _provenance(message: pb.Provenance) -> Provenance:
    return Provenance(
        message.release,
        {setting.name: setting.value for setting in message.settings},
        message.rows,
        message.table_hash,
        {score.name: score.value for score in message.held_out},
        message.parent_digest,
    )
