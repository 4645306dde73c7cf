"""The HTTP port: Prometheus metrics, and probes for those that cannot speak gRPC over TLS."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from calm_service.worker.logs import log
from calm_service.worker.metrics import BUCKETS, Numbers
from calm_service.worker.ports import address_of, explained, resolve

# A metric's labels and its help. Parts of a key beyond the labels, as a version, are summed over.
_COUNTERS = {
    "rows": (["model"], "Rows scored."),
    "batches": (["model"], "Batches scored."),
    "errors": (["method", "code"], "Requests refused."),
    "missing_values": (["model", "feature"], "Missing values scored."),
    "unseen_values": (["model", "feature"], "Unseen levels scored."),
    "restarts": ([], "Worker processes started in place of one that died."),
}
_GAUGES = {
    "bytes_in_flight": ([], "Bytes of the batches that are accepted and not yet answered."),
    "open_streams": ([], "Open streams."),
    "model_version": (["model"], "The newest version being served."),
    "model_problems": (["model"], "Versions whose file could not be loaded."),
    "calibration_log_loss": (["model", "stage"], "Mean log loss of the feedback so far."),
}
_HISTOGRAMS = {
    "batch_seconds": "From a batch's admission to its encoded reply.",
    "probability": "A classifier's probabilities, from a sample of each batch.",
    "score": "A regressor's scores, from a sample of each batch.",
}


@contextmanager
def serving_http(
    address: str | None, totals: Callable[[], Numbers], ready: Callable[[], bool]
) -> Iterator[None]:
    """Answer `/metrics`, `/live` and `/ready` from another thread, if there is an `address`."""
    if address is None:
        yield
        return
    registry = CollectorRegistry()
    registry.register(_Collector(totals))
    metrics = make_wsgi_app(registry)

    def app(environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return metrics(environ, respond)  # type: ignore[no-any-return]
        probes = {"/live": "200 OK", "/ready": "200 OK" if ready() else "503 Service Unavailable"}
        status = probes.get(environ["PATH_INFO"], "404 Not Found")
        respond(status, [("Content-Type", "text/plain")])
        return [status.encode()]

    family, where = resolve(address)

    class Server(ThreadingWSGIServer):
        address_family = family

        def handle_error(self, request: Any, client_address: Any) -> None:
            """A probe that hangs up would otherwise put a traceback among the JSON lines."""

    with explained(address):
        server = Server(where, _QuietHandler)
    with server:
        server.set_app(app)
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        log("serving metrics", address=address_of(server.socket))
        try:
            yield
        finally:
            server.shutdown()


class _QuietHandler(WSGIRequestHandler):
    timeout = 10  # Each connection holds a thread.

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Collector(Collector):
    def __init__(self, totals: Callable[[], Numbers]) -> None:
        self._totals = totals

    def collect(self) -> Iterator[Metric]:
        series: dict[str, Numbers] = defaultdict(dict)
        for key, value in self._totals().items():
            series[key[0]][key[1:]] = value
        for kind, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, (labels, description) in table.items():
                sums: Numbers = defaultdict(float, {} if labels else {(): 0.0})
                for key, value in series[name].items():
                    sums[key[: len(labels)]] += value
                family = kind(f"calm_{name}", description, labels=labels)
                for key, value in sums.items():
                    family.add_metric(key, value)
                yield family
        for name in _HISTOGRAMS:
            yield _histogram(name, series[name])


def _histogram(name: str, series: Numbers) -> Metric:
    family = HistogramMetricFamily(f"calm_{name}", _HISTOGRAMS[name], labels=["model"])
    edges = [*map(str, BUCKETS[name]), "+Inf"]
    for model in sorted({model for model, _ in series}):
        counts = accumulate(series.get((model, bucket), 0) for bucket in range(len(edges)))
        buckets = list(zip(edges, map(round, counts), strict=True))
        family.add_metric([model], buckets, series.get((model, "sum"), 0))
    return family
