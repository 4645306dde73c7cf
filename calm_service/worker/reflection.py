"""gRPC's reflection service, for services whose descriptors live in different pools."""

from typing import Any

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from calm_service.generated import drift_pb2, feedback_pb2, inference_pb2, scoring_pb2
from calm_service.worker.backend import Service, parse

_NAMES = ("grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection")


def reflection_services() -> list[Service]:
    """The service under each of its names. It describes all that the port serves."""
    pool, names = DescriptorPool(), list[str]()
    for module in (scoring_pb2, feedback_pb2, drift_pb2, inference_pb2, health_pb2, reflection_pb2):
        _add_file(pool, module.DESCRIPTOR)
        names += (service.full_name for service in module.DESCRIPTOR.services_by_name.values())
    servicer = reflection.ReflectionServicer(names, pool)

    async def answer(data: bytes) -> Any:
        request = parse(reflection_pb2.ServerReflectionRequest, data)
        return next(servicer.ServerReflectionInfo([request], None))

    return [Service(name, {"ServerReflectionInfo": answer}) for name in _NAMES]


def _add_file(pool: DescriptorPool, file: FileDescriptor) -> None:
    for dependency in file.dependencies:
        _add_file(pool, dependency)
    pool.AddSerializedFile(file.serialized_pb)
