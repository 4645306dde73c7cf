"""`Scores` as a `ModelInferResponse`."""

import json
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from calm_service._kernels import join_fields
from calm_service.generated import inference_pb2 as pb
from calm_service.scoring.scores import Scores
from calm_service.wire.inference_requests import Request
from calm_service.wire.tensors import datatype_of, fill_contents, raw_contents

FINAL = {"triton_final_response": pb.InferParameter(bool_param=True)}
"""On a stream, Triton marks each request's last reply so. Ours have only one."""

_RAW_CONTENTS = pb.ModelInferResponse.RAW_OUTPUT_CONTENTS_FIELD_NUMBER


class Sender(NamedTuple):
    """What a reply says of where it comes from."""

    model: str
    version: int
    warning: str
    streamed: bool


def encode_response(
    request: Request,
    sender: Sender,
    outputs: Sequence[str],
    labels: Sequence[Any] | None,
    scores: Scores,
) -> bytes:
    """The `outputs` of `scores`, which are raw if the request's inputs were."""
    arrays = [attrgetter(name)(scores) for name in outputs]
    tensors = [(name, a.dtype, a.shape) for name, a in zip(outputs, arrays, strict=True)]
    head = _head(sender, scores.digest, scores.calibrator_revision, *tensors)
    if request.raws:
        raws = [(_RAW_CONTENTS, raw_contents(values, labels)) for values in arrays]
        return join_fields(raws, head + _particulars(request.id, scores))
    response = pb.ModelInferResponse.FromString(head + _particulars(request.id, scores))
    for tensor, values in zip(response.outputs, arrays, strict=True):
        fill_contents(tensor.contents, values)
    return response.SerializeToString()


def _particulars(id: str, scores: Scores) -> bytes:
    if not (id or scores.missing or scores.unseen):
        return b""
    response = pb.ModelInferResponse(id=id)
    for key, counts in (("missing", scores.missing), ("unseen", scores.unseen)):
        if counts:
            response.parameters[key].string_param = json.dumps(counts)
    return response.SerializeToString()


@lru_cache(maxsize=256)
def _head(
    sender: Sender, digest: str, revision: int, *tensors: tuple[str, np.dtype[Any], tuple[int, ...]]
) -> bytes:
    """What most replies to a client have in common. Joined messages read as one."""
    response = pb.ModelInferResponse(
        model_name=sender.model,
        model_version=str(sender.version),
        parameters=FINAL if sender.streamed else None,
    )
    response.parameters["digest"].string_param = digest
    response.parameters["calibrator_revision"].int64_param = revision
    if sender.warning:
        response.parameters["warning"].string_param = sender.warning
    for name, dtype, shape in tensors:
        response.outputs.add(name=name, datatype=datatype_of(dtype), shape=shape)
    return response.SerializeToString()
