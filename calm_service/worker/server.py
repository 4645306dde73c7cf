"""A worker's life, from loading its models to draining its calls."""

import asyncio
import logging
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from importlib.metadata import version as release_of
from pathlib import Path

from calm_service import _kernels
from calm_service.errors import CalmError
from calm_service.protocol.heap import keep_heap
from calm_service.worker.backend import private_socket, serving
from calm_service.worker.decision_log import DecisionLog
from calm_service.worker.feedback import feedback_service
from calm_service.worker.learning import Learning
from calm_service.worker.loading import loading_service
from calm_service.worker.logged_labels import LoggedLabels
from calm_service.worker.logs import log, start_logging
from calm_service.worker.ports import address_of, listening, reserved
from calm_service.worker.publishing import Publisher
from calm_service.worker.reflection import reflection_services
from calm_service.worker.repository import Repository
from calm_service.worker.route_losses import RouteLosses
from calm_service.worker.routes import Routes
from calm_service.worker.security import check_security, read_pem_files, read_tokens
from calm_service.worker.settings import ServerSettings, Settings
from calm_service.worker.traces import SpanExporter
from calm_service.worker.unlabelled import DefaultLabels
from calm_service.worker.watching import Watcher

_RELAY_SECONDS = 0.1


def run_worker(settings: Settings, on_ready: Callable[[str], None]) -> None:
    """Serve as `settings` say until a signal says to stop. `on_ready` is given the address."""
    check_security(settings)
    start_logging(settings.log_level)
    keep_heap()
    with reserved(settings.listen) as port:
        asyncio.run(_run(settings, port, on_ready))
    log("stopped")


async def _run(settings: Settings, port: socket.socket, on_ready: Callable[[str], None]) -> None:
    stop = asyncio.Event()
    # Under nohup, a hangup stays ignored.
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    for number in (signal.SIGTERM, signal.SIGINT, *hangup):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    threads = settings.workers or _kernels.thread_limit()
    async with AsyncExitStack() as stack:
        backend = stack.enter_context(private_socket())
        server = stack.enter_context(_started(settings, threads, backend))
        learning = stack.enter_context(closing(Learning(settings.learning, settings.paths)))
        routes = Routes(settings.paths, settings.model_name)
        publisher = Publisher(server, learning, settings.limits, routes)
        learning.on_change, learning.live_version = publisher.refresh, routes.live_version
        repository = Repository(
            settings.paths, learning, publisher.set_entries, settings.model_name
        )
        await repository.start()

        losses, labels = RouteLosses(publisher, learning), None
        watcher = Watcher(server, publisher, losses, settings.drift_window_seconds)
        stack.callback(watcher.close)
        if (folder := settings.decision_log) is not None:
            decisions = stack.enter_context(closing(DecisionLog(folder, server)))
            labels = LoggedLabels(decisions, learning, losses, settings.unlabelled is None)
            if settings.unlabelled is not None:
                stack.callback(
                    DefaultLabels(folder, settings.unlabelled, learning, publisher).close
                )

        services = [feedback_service(learning, labels), loading_service(repository)]
        services += [watcher.service(), *reflection_services()]
        await stack.enter_async_context(serving(services, backend, settings.limits))

        # The port opens last, so that a worker which is starting takes no connection.
        address = address_of(port)
        with listening(port):
            server.listen(port)
        log("ready", address=address, workers=threads)
        on_ready(address)

        # Following ends only by failing, and a worker had better die than serve stale models.
        chores = stop.wait(), repository.follow(settings.poll_seconds)
        ended, _ = await asyncio.wait(
            [asyncio.create_task(chore) for chore in chores], return_when=asyncio.FIRST_COMPLETED
        )

        log("stopping")
        server.turn_health_off()
        await asyncio.sleep(settings.drain_delay_seconds)
        await asyncio.to_thread(server.drain, settings.grace_seconds)
        for task in ended:
            task.result()


@contextmanager
def _started(settings: Settings, threads: int, backend: Path) -> Iterator["_kernels.server.Server"]:
    """The server, with its metrics port open, and its logs and spans passed on."""
    spans = SpanExporter(settings.otlp_endpoint) if settings.otlp_endpoint else None
    server_settings = ServerSettings(
        threads=threads,
        limits=settings.limits,
        tokens=read_tokens(settings.tokens) if settings.tokens else None,
        tls=read_pem_files(settings),
        max_connection_age_seconds=settings.max_connection_age_seconds,
        backend=backend,
        release=release_of("calm-service"),
        log_refusals=settings.log_level == "debug",
        log_decisions=settings.decision_log is not None,
        sample_rows=settings.drift_window_seconds > 0,
        trace_headers=spans.headers if spans else None,
    )
    try:
        server = _kernels.server.Server(server_settings)
    except OSError as error:
        raise CalmError(f"the server cannot start: {error}") from None
    _kernels.server.give_way_to_serving()
    closed = threading.Event()
    relay = threading.Thread(target=_relay, args=[server, spans, closed], name="relay")
    relay.start()
    try:
        if settings.metrics_listen:
            with reserved(settings.metrics_listen) as port, listening(port):
                server.listen_for_probes(port)
                log("serving metrics", address=address_of(port))
        yield server
    finally:
        server.close()
        closed.set()
        relay.join()
        if spans:
            spans.close()


def _relay(
    server: "_kernels.server.Server", spans: SpanExporter | None, closed: threading.Event
) -> None:
    """Write the server's log lines and export its spans, so that its threads wait for neither."""
    is_last = False
    while not is_last:
        is_last = closed.is_set()
        for event, fields in server.take_logs(0 if is_last else _RELAY_SECONDS):
            log(event, logging.DEBUG if event == "request refused" else logging.ERROR, **fields)
        if spans:
            for span in server.take_spans():
                spans.export(*span)
