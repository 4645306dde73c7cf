"""OpenTelemetry spans: one for each request, under the caller's span when it names one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from calm_service.errors import CalmError
from calm_service.extras import needs_extra
from calm_service.wire.status import error_message
from calm_service.worker.admission import Call
from calm_service.worker.rpc import Trace


@contextmanager
def tracing(endpoint: str | None) -> Iterator[Trace | None]:
    """Export spans to an OTLP collector over gRPC. The `OTEL_*` variables apply."""
    if endpoint is None:
        yield None
        return
    with needs_extra("otel"):
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
        from opentelemetry.propagate import extract
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace import SpanKind, StatusCode

    os.environ.setdefault("OTEL_SERVICE_NAME", "calm-service")
    provider = TracerProvider()
    # A collector that is down must not hold up the worker's exit for long.
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=2)))
    tracer = provider.get_tracer("calm_service")

    @contextmanager
    def trace(name: str, call: Call) -> Iterator[None]:
        parent = extract(dict(call.context.invocation_metadata()))
        span = tracer.start_span(name, parent, SpanKind.SERVER, {"rpc.system": "grpc"})
        try:
            yield
        except Exception as error:
            # The message may quote a feature's value, so only the code is recorded.
            span.set_status(StatusCode.ERROR)
            if isinstance(error, CalmError):
                span.set_attribute("rpc.grpc.status_code", error_message(error).code)
            raise
        finally:
            span.end()

    try:
        yield trace
    finally:
        provider.shutdown()
