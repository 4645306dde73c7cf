"""The service `inference.GRPCInferenceService`: the Open Inference Protocol, as Triton has it."""

import re
from functools import partial
from importlib.metadata import version as release_of

from calm_service._kernels import join_fields
from calm_service.errors import CalmError, InputError, quoted
from calm_service.generated import inference_pb2 as pb
from calm_service.wire import inference_description
from calm_service.wire.inference_requests import Request, parse_request, plan_of
from calm_service.wire.inference_responses import FINAL, Sender, encode_response
from calm_service.wire.status import CODES, error_message, error_text
from calm_service.worker.admission import Call
from calm_service.worker.core import Core
from calm_service.worker.repository import Served
from calm_service.worker.rpc import Method, Service

_EXTENSIONS = ("model_configuration", "model_repository", "parameters", "statistics")


def inference_service(core: Core) -> Service:
    calls = _Calls(core)
    return Service(
        pb.DESCRIPTOR.services_by_name["GRPCInferenceService"],
        {
            "ServerLive": Method(calls.server_live, None),
            "ServerReady": Method(calls.server_ready, None),
            # This one tells which models there are, so it is not open to all.
            "ModelReady": Method(calls.model_ready, "score"),
            "ServerMetadata": Method(calls.server_metadata, "score"),
            "ModelMetadata": Method(calls.model_metadata, "score"),
            "ModelInfer": Method(calls.infer, "score", parse=parse_request),
            "ModelStreamInfer": Method(calls.stream_infer, "score", _refused, parse_request),
            "ModelConfig": Method(calls.model_config, "score"),
            "ModelStatistics": Method(calls.statistics, "score"),
            "RepositoryIndex": Method(calls.index, "score"),
            "RepositoryModelLoad": Method(calls.load, "admin"),
            "RepositoryModelUnload": Method(calls.unload, "admin"),
        },
    )


class _Calls:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._repository = core.repository
        self._metadata = pb.ServerMetadataResponse(
            name="calm-service", version=release_of("calm-service"), extensions=_EXTENSIONS
        )

    async def server_live(self, request: object, call: Call) -> pb.ServerLiveResponse:
        return pb.ServerLiveResponse(live=True)

    async def server_ready(self, request: object, call: Call) -> pb.ServerReadyResponse:
        return pb.ServerReadyResponse(ready=self._core.ready)

    async def server_metadata(self, request: object, call: Call) -> pb.ServerMetadataResponse:
        return self._metadata

    async def model_ready(self, request: pb.ModelReadyRequest, call: Call) -> pb.ModelReadyResponse:
        found = self._matching(request.name, request.version)
        return pb.ModelReadyResponse(ready=self._core.ready and bool(found))

    async def model_metadata(
        self, request: pb.ModelMetadataRequest, call: Call
    ) -> pb.ModelMetadataResponse:
        model = self._find(request.name, request.version).model
        versions = [served.version for served in self._matching(request.name, request.version)]
        return inference_description.metadata(request.name, versions, model)

    async def model_config(
        self, request: pb.ModelConfigRequest, call: Call
    ) -> pb.ModelConfigResponse:
        model = self._find(request.name, request.version).model
        config = inference_description.config(request.name, model, self._core.limits.max_rows)
        return pb.ModelConfigResponse(config=config)

    async def infer(self, request: Request, call: Call, streamed: bool = False) -> bytes:
        served = self._find(request.message.model_name, request.message.model_version)
        plan = plan_of(request, served.model, served.checksum)
        sender = Sender(served.name, served.version, served.warning, streamed)
        encode = partial(encode_response, request, sender, plan.outputs, served.model.classes)
        return await self._core.score(call, served, plan.batch(request), plan.options, encode)

    async def stream_infer(self, request: Request, call: Call) -> bytes:
        response = await self.infer(request, call, streamed=True)
        field = pb.ModelStreamInferResponse.INFER_RESPONSE_FIELD_NUMBER
        return join_fields([(field, response)], b"")

    async def statistics(
        self, request: pb.ModelStatisticsRequest, call: Call
    ) -> pb.ModelStatisticsResponse:
        models = self._repository.served()
        if request.name:
            models = self._matching(self._find(request.name, request.version).name, request.version)
        return pb.ModelStatisticsResponse(model_stats=map(self._statistics_of, models))

    async def index(
        self, request: pb.RepositoryIndexRequest, call: Call
    ) -> pb.RepositoryIndexResponse:
        _refuse_repository_name(request.repository_name)
        response = pb.RepositoryIndexResponse()
        for name, version, ready, reason in self._repository.index():
            if ready or not request.ready:
                state = "READY" if ready else "UNAVAILABLE"
                response.models.add(name=name, version=str(version), state=state, reason=reason)
        return response

    async def load(
        self, request: pb.RepositoryModelLoadRequest, call: Call
    ) -> pb.RepositoryModelLoadResponse:
        _refuse_repository_name(request.repository_name)
        if request.parameters:
            raise InputError("a load takes no configuration or files: put the model in the folder")
        await self._repository.load(request.model_name)
        return pb.RepositoryModelLoadResponse()

    async def unload(
        self, request: pb.RepositoryModelUnloadRequest, call: Call
    ) -> pb.RepositoryModelUnloadResponse:
        _refuse_repository_name(request.repository_name)
        await self._repository.unload(request.model_name)
        return pb.RepositoryModelUnloadResponse()

    def _find(self, name: str, version: str) -> Served:
        return self._repository.find(name, _version(version))

    def _matching(self, name: str, version: str) -> list[Served]:
        """That version of the model or, when none is given, all of them."""
        wanted = _version(version)
        return [
            s for s in self._repository.served() if s.name == name and wanted in (None, s.version)
        ]

    def _statistics_of(self, served: Served) -> pb.ModelStatistics:
        counted = self._core.metrics.statistics(served.name, served.version)
        success = pb.StatisticDuration(count=counted.batches, ns=round(counted.seconds * 1e9))
        fail = pb.StatisticDuration(count=counted.failures, ns=round(counted.failure_seconds * 1e9))
        # perf_analyzer finds the version that it is calling by which queue's count grows.
        untimed = pb.StatisticDuration(count=counted.batches)
        return pb.ModelStatistics(
            name=served.name,
            version=str(served.version),
            last_inference=round(counted.last_time * 1e3),
            inference_count=counted.rows,
            execution_count=counted.batches,
            inference_stats=pb.InferStatistics(
                success=success,
                fail=fail,
                queue=untimed,
                compute_input=untimed,
                compute_infer=success,
                compute_output=untimed,
            ),
        )


def _version(text: str) -> int | None:
    if not text:
        return None
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise InputError(f"a version is an integer, or empty for the newest, not {quoted(text)}")
    return int(text)


def _refuse_repository_name(name: str) -> None:
    if name:
        raise InputError(f"the worker's one repository has no name, so it is not {quoted(name)}")


def _refused(request: Request | None, error: CalmError) -> pb.ModelStreamInferResponse:
    message = error_message(error)
    return pb.ModelStreamInferResponse(
        error_message=f"{CODES[message.code].name}: {error_text(message)}",
        infer_response=pb.ModelInferResponse(id=request.id if request else "", parameters=FINAL),
    )
