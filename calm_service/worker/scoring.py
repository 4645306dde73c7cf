"""The service `calm.v1.Scoring`."""

from dataclasses import asdict
from importlib.metadata import version as release_of

from calm_service import _kernels
from calm_service.errors import CalmError
from calm_service.generated import scoring_pb2 as pb
from calm_service.scoring.scores import Scores
from calm_service.wire.description import describe
from calm_service.wire.requests import Request, parse_request
from calm_service.wire.responses import encode_response
from calm_service.wire.status import error_message
from calm_service.worker.admission import Call
from calm_service.worker.core import Core
from calm_service.worker.rpc import Method, Service


def scoring_service(core: Core, workers: int) -> Service:
    info = pb.GetInfoResponse(
        release=release_of("calm-service"),
        simd=_kernels.backend_name(),
        workers=workers,
        limits=pb.Limits(**asdict(core.limits)),
    )

    async def score(request: Request, call: Call) -> bytes:
        header, served, call.served = request.header, call.served, None
        if not (served and header.continues and header.model == served.name):
            served = core.repository.find(header.model, header.version)
        call.served = served

        def encode(scores: Scores) -> bytes:
            classes = served.model.classes
            return encode_response(scores, classes, header.id, served.version, served.warning)

        return await core.score(call, served, request.batch(), request.options(), encode)

    async def list_models(request: pb.ListModelsRequest, call: Call) -> pb.ListModelsResponse:
        digests = {(s.name, s.version): s.model.digest for s in core.repository.served()}
        return pb.ListModelsResponse(
            models=(
                pb.ModelStatus(
                    name=name,
                    version=version,
                    ready=ready,
                    digest=digests.get((name, version)),
                    problem=reason,
                )
                for name, version, ready, reason in core.repository.index()
            )
        )

    async def describe_model(
        request: pb.DescribeModelRequest, call: Call
    ) -> pb.DescribeModelResponse:
        version = request.version if request.HasField("version") else None
        served = core.repository.find(request.model, version)
        return describe(served.name, served.version, served.model, served.checksum)

    async def get_info(request: pb.GetInfoRequest, call: Call) -> pb.GetInfoResponse:
        return info

    return Service(
        pb.DESCRIPTOR.services_by_name["Scoring"],
        {
            "Score": Method(score, "score", parse=parse_request),
            "ScoreStream": Method(score, "score", _refused, parse_request, takes_bundles=True),
            "ListModels": Method(list_models, "score"),
            "DescribeModel": Method(describe_model, "score"),
            "GetInfo": Method(get_info, "score"),
        },
    )


def _refused(request: Request | None, error: CalmError) -> pb.ScoreResponse:
    return pb.ScoreResponse(id=request.header.id if request else "", error=error_message(error))
