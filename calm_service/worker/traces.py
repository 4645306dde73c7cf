"""OpenTelemetry spans: one for each request, under the caller's span when it names one.

The server only notes each request's times and status. The spans are made here, afterwards.
"""

import os

from calm_service.extras import needs_extra


class SpanExporter:
    """Sends spans to the OTLP/gRPC collector at `endpoint`. The `OTEL_*` variables apply."""

    def __init__(self, endpoint: str) -> None:
        with needs_extra("otel"):
            from opentelemetry import propagate, trace
            from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor

        os.environ.setdefault("OTEL_SERVICE_NAME", "calm-service")
        self._provider = TracerProvider()
        # A collector that is down must not hold up the worker's exit for long.
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=2)))
        self._tracer = self._provider.get_tracer("calm_service")
        self._propagator = propagate.get_global_textmap()
        self._server_kind, self._failed = trace.SpanKind.SERVER, trace.StatusCode.ERROR

    @property
    def headers(self) -> list[str]:
        """The names of the headers that may carry a caller's trace."""
        return sorted(name.lower() for name in self._propagator.fields)

    def export(self, method: str, headers: dict[str, str], start: int, end: int, code: str) -> None:
        """Record a request to `method` that had these `headers` and ended with the status `code`.

        `start` and `end` are in nanoseconds since the epoch.
        """
        verb, _, route = method.partition(" ")
        if route:
            attributes = {"http.request.method": verb, "http.route": route}
        else:
            attributes = {
                "rpc.system.name": "grpc",
                "rpc.method": method,
                "rpc.response.status_code": code,
            }
        parent = self._propagator.extract(headers)
        span = self._tracer.start_span(
            method, parent, self._server_kind, attributes, start_time=start
        )
        if code != "OK":
            # A refusal's message may quote a feature's value, so only its code is recorded.
            span.set_attribute("error.type", code)
            span.set_status(self._failed)
        span.end(end)

    def close(self) -> None:
        """Send the spans that are waiting."""
        self._provider.shutdown()
