"""Sending a real worker the fuzzers' requests, to see that each refusal names its cause."""

import random
import sys
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import grpc

from benchmarks.measure import Figure
from calm_service.generated import inference_pb2, scoring_pb2
from calm_service.protocol.status import CODES
from fuzz import inference_requests, scoring_requests
from fuzz.driver import spoiled
from tests.workers import Worker

_NAMED = ("INVALID_ARGUMENT", "NOT_FOUND", "RESOURCE_EXHAUSTED")


class Protocol(NamedTuple):
    name: str
    unary: str
    stream: str
    generate: Callable[[random.Random, str], bytes]
    refusal: Callable[[bytes], tuple[str, str] | None]
    """The code and the cause in a stream's reply, if it has them."""


def _scoring_refusal(reply: bytes) -> tuple[str, str] | None:
    error = scoring_pb2.ScoreResponse.FromString(reply).error
    return (CODES[error.code].name, error.message) if error.code else None


def _inference_refusal(reply: bytes) -> tuple[str, str] | None:
    error = inference_pb2.ModelStreamInferResponse.FromString(reply).error_message
    return error.partition(": ")[::2] if error else None


SCORING = Protocol(
    "calm.v1",
    "/calm.v1.Scoring/Score",
    "/calm.v1.Scoring/ScoreStream",
    scoring_requests.generate,
    _scoring_refusal,
)
INFERENCE = Protocol(
    "ModelInfer",
    "/inference.GRPCInferenceService/ModelInfer",
    "/inference.GRPCInferenceService/ModelStreamInfer",
    inference_requests.generate,
    _inference_refusal,
)


def refusals(worker: Worker, protocol: Protocol, count: int) -> Figure:
    """Until `count` requests for "churn" are refused: a tenth unary, and the rest on streams."""
    rng, named = random.Random(0), Counter()

    def requests(number: int) -> list[bytes]:
        made = (protocol.generate(rng, "churn") for _ in range(number))
        return [spoiled(data, rng) if rng.random() < 0.5 else data for data in made]

    with grpc.insecure_channel(worker.address) as channel:
        unary, stream = channel.unary_unary(protocol.unary), channel.stream_stream(protocol.stream)
        while named.total() < count:
            refused = []
            try:
                refused += filter(None, map(protocol.refusal, stream(iter(requests(450)))))
            except grpc.RpcError as error:  # A damaged bundle ends its stream.
                refused.append((error.code().name, error.details()))
            for request in requests(50):
                try:
                    unary(request)
                except grpc.RpcError as error:
                    refused.append((error.code().name, error.details()))
            named.update(code in _NAMED and bool(cause) for code, cause in refused)
    for entry in worker.logs():
        if entry["level"] == "error":
            print(entry, file=sys.stderr)
    name, total = f"malformed {protocol.name} requests", f"{named.total():,} refused"
    return Figure(name, total, "", named[False], 0, True, "without a cause")
