"""The Open Inference Protocol's calls that load and unload a model."""

from calm_service.errors import InputError, quoted
from calm_service.generated import inference_pb2 as pb
from calm_service.worker.backend import MAX_NESTED_BYTES, Service, parse
from calm_service.worker.repository import Repository


def loading_service(repository: Repository) -> Service:
    """`RepositoryModelLoad` and `RepositoryModelUnload`, acting on `repository`."""

    async def load(data: bytes) -> pb.RepositoryModelLoadResponse:
        has_files = len(data) > MAX_NESTED_BYTES
        if has_files or (request := parse(pb.RepositoryModelLoadRequest, data)).parameters:
            raise InputError("a load takes no configuration or files: put the model in the folder")
        await repository.load(name := _model_name(request))
        return pb.RepositoryModelLoadResponse(model_name=name, isLoaded=True)

    async def unload(data: bytes) -> pb.RepositoryModelUnloadResponse:
        name = _model_name(parse(pb.RepositoryModelUnloadRequest, data))
        await repository.unload(name)
        return pb.RepositoryModelUnloadResponse(model_name=name, isUnloaded=True)

    handlers = {"RepositoryModelLoad": load, "RepositoryModelUnload": unload}
    return Service("inference.GRPCInferenceService", handlers)


def _model_name(request: pb.RepositoryModelLoadRequest | pb.RepositoryModelUnloadRequest) -> str:
    """KServe's request has the model's name in the field where Triton's has the repository's."""
    if request.model_name and request.repository_name:
        name = quoted(request.repository_name)
        raise InputError(f"the worker's one repository has no name, so it is not {name}")
    return request.model_name or request.repository_name
