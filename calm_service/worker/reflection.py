"""gRPC's reflection service, for services whose descriptors live in different pools."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.descriptor import FileDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha import reflection, reflection_pb2

from calm_service.worker.admission import Call
from calm_service.worker.rpc import Method, Service

REFLECTION_V1 = "grpc.reflection.v1.ServerReflection"
"""The later name of the same service."""

_DESCRIPTOR = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]


def reflection_service(services: Sequence[ServiceDescriptor]) -> Service:
    services, pool = [*services, _DESCRIPTOR], DescriptorPool()
    for service in services:
        _add_file(pool, service.file)
    servicer = reflection.ReflectionServicer([service.full_name for service in services], pool)

    async def answer(request: Any, call: Call) -> Any:
        return next(servicer.ServerReflectionInfo([request], None))

    return Service(_DESCRIPTOR, {"ServerReflectionInfo": Method(answer, "score")})


def _add_file(pool: DescriptorPool, file: FileDescriptor) -> None:
    for dependency in file.dependencies:
        _add_file(pool, dependency)
    pool.AddSerializedFile(file.serialized_pb)
