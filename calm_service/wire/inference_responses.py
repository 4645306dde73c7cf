"""`Scores` as a `ModelInferResponse`."""

import json
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from calm_service._kernels import join_fields
from calm_service.generated import inference_pb2 as pb
from calm_service.scoring.scores import Scores
from calm_service.wire.tensors import datatype_of, fill_contents, raw_contents


def encode_response(
    response: pb.ModelInferResponse,
    outputs: Sequence[str],
    labels: Sequence[Any] | None,
    scores: Scores,
    *,
    raw: bool,
) -> bytes:
    """Serialize `response`, which says who is answering what, with the `outputs` of `scores`."""
    parameters = response.parameters
    parameters["digest"].string_param = scores.digest
    parameters["calibrator_revision"].int64_param = scores.calibrator_revision
    for key, counts in (("missing", scores.missing), ("unseen", scores.unseen)):
        if counts:
            parameters[key].string_param = json.dumps(counts)
    buffers = []
    for name in outputs:
        values = attrgetter(name)(scores)
        tensor = response.outputs.add(
            name=name, datatype=datatype_of(values.dtype), shape=values.shape
        )
        if raw:
            buffers.append(
                (response.RAW_OUTPUT_CONTENTS_FIELD_NUMBER, raw_contents(values, labels))
            )
        else:
            fill_contents(tensor.contents, values)
    return join_fields(buffers, response.SerializeToString())
