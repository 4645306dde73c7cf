"""One serving process, from loading its models to draining its calls."""

import asyncio
import signal
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from calm_service.errors import CalmError
from calm_service.wire.heap import keep_heap
from calm_service.worker.core import Core
from calm_service.worker.exposition import serving_http
from calm_service.worker.feedback import feedback_service
from calm_service.worker.health import Health
from calm_service.worker.inference import inference_service
from calm_service.worker.learning import Learning
from calm_service.worker.logs import log
from calm_service.worker.metrics import Metrics, Numbers
from calm_service.worker.ports import is_shared
from calm_service.worker.reflection import REFLECTION_V1, reflection_service
from calm_service.worker.repository import Repository
from calm_service.worker.rpc import Dispatcher, Service
from calm_service.worker.scoring import scoring_service
from calm_service.worker.security import Tokens, server_credentials
from calm_service.worker.settings import WINDOW_BYTES, Settings
from calm_service.worker.traces import tracing

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_PUBLISH_SECONDS = 0.25


async def run_server(
    settings: Settings,
    on_ready: Callable[[], None],
    shared: Path | None = None,
    *,
    restarted: bool = False,
) -> None:
    """Serve on `settings.listen`, a port that is reserved for us, until a signal comes.

    `shared` is the folder of a worker's several processes. The port opens only once the models
    are loaded, so that a process which is starting takes no connection from one that is ready.
    """
    keep_heap()
    stop = asyncio.Event()
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with ExitStack() as stack:
        learning = stack.enter_context(closing(Learning(settings.learning)))
        repository = Repository(settings.paths, settings.poll_seconds, shared, learning)
        core = Core(repository, settings.limits, Metrics(shared))
        core.metrics.gauges = lambda: _gauges(core, learning)
        http = serving_http(settings.metrics_listen, core.metrics.totals, lambda: core.ready)
        stack.enter_context(http)
        trace = stack.enter_context(tracing(settings.otlp_endpoint))
        dispatcher = Dispatcher(core, Tokens(settings.tokens) if settings.tokens else None, trace)
        await repository.start(strict=not restarted)
        services = [
            scoring_service(core, settings.workers),
            feedback_service(learning),
            inference_service(core),
        ]
        server = await _listen(settings, dispatcher, services, stop)
        core.ready = True
        on_ready()

        # A chore ends only by failing, and a process that has stopped following its models
        # had better die than serve stale ones.
        chores = [asyncio.create_task(c) for c in (repository.follow(), _publish(core.metrics))]
        ended, _ = await asyncio.wait(
            [asyncio.create_task(stop.wait()), *chores], return_when=asyncio.FIRST_COMPLETED
        )

        log("stopping")
        core.ready = False
        stop.set()
        await asyncio.sleep(settings.drain_delay_seconds)
        await _drain(server, dispatcher, core, settings.grace_seconds)
        core.metrics.publish()
        for task in ended:
            task.result()


async def _listen(
    settings: Settings, dispatcher: Dispatcher, services: list[Service], stop: asyncio.Event
) -> grpc.aio.Server:
    server = grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", settings.limits.max_message_bytes),
            ("grpc.so_reuseport", int(is_shared(settings.workers))),
            # gRPC buffers a window of each stream that we are not reading. Left to estimate the
            # bandwidth, it widens that without limit, and most on a busy machine.
            ("grpc.http2.bdp_probe", 0),
            ("grpc.http2.lookahead_bytes", WINDOW_BYTES),
            ("grpc.http2.max_frame_size", WINDOW_BYTES),
            # Past these gRPC cancels new calls without a reason, so our own limit comes first.
            ("grpc.server.max_pending_requests", 4096 + 2 * settings.limits.max_streams),
            ("grpc.server.max_pending_requests_hard_limit", 8192 + 2 * settings.limits.max_streams),
            ("grpc.server_max_unrequested_time_in_server", 300),
            # Find dead peers, whose streams would stay open for ever, and allow clients' pings.
            ("grpc.keepalive_time_ms", 60_000),
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        ]
    )
    descriptors = [service.descriptor for service in services]
    health = Health((descriptor.full_name for descriptor in descriptors), stop)
    health_pb2_grpc.add_HealthServicer_to_server(health, server)
    mirror = reflection_service([*descriptors, health_pb2.DESCRIPTOR.services_by_name["Health"]])
    handlers = [dispatcher.handler(service) for service in [*services, mirror]]
    server.add_generic_rpc_handlers([*handlers, dispatcher.handler(mirror, REFLECTION_V1)])
    try:
        if credentials := server_credentials(settings):
            server.add_secure_port(settings.listen, credentials)
        else:
            server.add_insecure_port(settings.listen)
    except RuntimeError:
        raise CalmError(f"cannot listen on {settings.listen}") from None
    await server.start()
    return server


async def _drain(server: grpc.aio.Server, dispatcher: Dispatcher, core: Core, grace: float) -> None:
    stopping = asyncio.create_task(server.stop(grace))
    await asyncio.sleep(0)  # Tell clients to go elsewhere before their streams end.
    dispatcher.drain()
    while core.admission.open_calls and not stopping.done():
        await asyncio.sleep(0.01)
    # What may be left is watchers of health, which never end by themselves.
    await asyncio.gather(stopping, server.stop(min(grace, 1)))


async def _publish(metrics: Metrics) -> None:
    while True:
        await asyncio.sleep(_PUBLISH_SECONDS)
        metrics.publish()


def _gauges(core: Core, learning: Learning) -> Numbers:
    gauges: Numbers = Counter()  # type: ignore[assignment]
    gauges["bytes_in_flight",] = core.admission.bytes_in_flight
    gauges["open_streams",] = len(core.admission.calls["streams"])
    for name, version, ready, reason in core.repository.index():
        gauges["model_problems", name] += reason not in ("", "unloaded")
        if ready:
            gauges["model_version", name] = version
    for name, _, weight, before, after in learning.losses():
        if weight:
            gauges["calibration_log_loss", name, "before"] = before / weight
            gauges["calibration_log_loss", name, "after"] = after / weight
    return gauges
