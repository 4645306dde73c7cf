"""`calm serve`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from calm_service.cli.durations import seconds
from calm_service.errors import InputError
from calm_service.protocol.limits import WorkerLimits
from calm_service.worker.settings import LearningSettings, Settings

app = typer.Typer()


def _flag(name: str, description: str, **details: Any) -> Any:
    variable = "CALM_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=description, **details)


def _size(name: str, description: str) -> Any:
    return _flag(name, description, min=1 << 16, max=(1 << 31) - 1, metavar="BYTES")


def _count(name: str, description: str, most: int = (1 << 31) - 1) -> Any:
    return _flag(name, description, min=1, max=most)


def _seconds(name: str, description: str, least: float = 0) -> Any:
    return _flag(name, description, min=least, max=86_400)


@app.command("serve")
def serve(
    paths: Annotated[
        list[Path],
        typer.Argument(
            envvar="CALM_PATHS",
            metavar="PATH...",
            help="Model files, and folders of NAME.calm and NAME/VERSION.calm.",
        ),
    ],
    listen: Annotated[str, _flag("listen", "HOST:PORT. Port 0 is any free one.")] = (
        "127.0.0.1:50051"
    ),
    workers: Annotated[
        int | None,
        _count("workers", "Threads that serve. By default, the cores that it may use.", 1024),
    ] = None,
    model_name: Annotated[
        str | None,
        typer.Option(
            "--model-name",
            "--model_name",  # as KServe spells it
            envvar="CALM_MODEL_NAME",
            help="Serve one model, under this name, whatever its file is called.",
        ),
    ] = None,
    state: Annotated[
        str | None,
        _flag(
            "state",
            "The feedback store: an SQLite file or a PostgreSQL address. By default, the one that "
            "these models last had, or a new one in ~/.local/state/calm-service.",
        ),
    ] = None,
    feedback_window: Annotated[
        int, _count("feedback-window", "How many of a model's latest event ids are known.")
    ] = LearningSettings.window,
    label_window: Annotated[
        str,
        _flag(
            "label-window",
            "Learn only from decisions of this age, such as 30d, whose labels are all in.",
            metavar="DURATION",
        ),
    ] = "0",
    refit_seconds: Annotated[
        float, _seconds("refit-seconds", "The least time between a calibrator's revisions.")
    ] = LearningSettings.refit_seconds,
    keep_revisions_days: Annotated[
        float, _flag("keep-revisions-days", "How long served revisions are kept.", min=0)
    ] = LearningSettings.keep_days,
    decision_log: Annotated[
        Path | None,
        _flag("decision-log", "Keep every decision here, as Parquet.", metavar="FOLDER"),
    ] = None,
    unlabelled: Annotated[
        int | None,
        _flag(
            "unlabelled",
            "The label of a logged decision that has none at the label window's end.",
            min=0,
            max=1,
        ),
    ] = None,
    drift_window: Annotated[
        str,
        _flag(
            "drift-window",
            "Measure drift, and compare versions, on rows this recent. 0 is off.",
            metavar="DURATION",
        ),
    ] = "1h",
    poll_seconds: Annotated[
        float, _seconds("poll-seconds", "How often to look for changed models.", 0.01)
    ] = 0.5,
    max_message_bytes: Annotated[
        int, _size("max-message-bytes", "The largest request or reply.")
    ] = WorkerLimits.max_message_bytes,
    max_rows: Annotated[int, _count("max-rows", "The most rows in a batch.")] = (
        WorkerLimits.max_rows
    ),
    max_decoded_bytes: Annotated[
        int, _size("max-decoded-bytes", "The largest batch, once decompressed.")
    ] = WorkerLimits.max_decoded_bytes,
    max_streams: Annotated[
        int, _count("max-streams", "The most streams, and the most unary calls, at once.", 1 << 20)
    ] = WorkerLimits.max_streams,
    max_bytes_in_flight: Annotated[
        int,
        _flag("max-bytes-in-flight", "The memory for accepted batches.", min=1 << 20, max=1 << 50),
    ] = WorkerLimits.max_bytes_in_flight,
    grace_seconds: Annotated[
        float, _seconds("grace-seconds", "How long accepted work may take at a stop.")
    ] = 20.0,
    drain_delay_seconds: Annotated[
        float, _seconds("drain-delay-seconds", "How long to serve on, health off, at a stop.")
    ] = 0.0,
    max_connection_age_seconds: Annotated[
        float,
        _seconds("max-connection-age-seconds", "When a client is asked to reconnect. 0 is never."),
    ] = 300.0,
    tls_cert: Annotated[Path | None, _flag("tls-cert", "The certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, _flag("tls-key", "Its private key, as PEM.")] = None,
    tls_client_ca: Annotated[
        Path | None, _flag("tls-client-ca", "Accept only clients with a certificate from this CA.")
    ] = None,
    tokens_file: Annotated[
        Path | None, _flag("tokens-file", "Bearer tokens, a line for each, with its rights.")
    ] = None,
    insecure: Annotated[
        bool, _flag("insecure", "Listen beyond loopback without TLS and authentication.")
    ] = False,
    metrics_listen: Annotated[
        str | None, _flag("metrics-listen", "HOST:PORT for /metrics, /live and /ready.")
    ] = None,
    otlp_endpoint: Annotated[
        str | None, _flag("otlp-endpoint", "Send traces to this OTLP/gRPC collector's URL.")
    ] = None,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], _flag("log-level", "The least to log.")
    ] = "info",
) -> None:
    """Serve models over gRPC and HTTP, following changes to their files."""
    # gRPC's core would write lines of its own among our JSON ones.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from calm_service.worker.process import READY_LINE
    from calm_service.worker.server import run_worker

    if unlabelled is not None and not (decision_log and seconds(label_window)):
        raise InputError("--unlabelled needs --decision-log and --label-window")
    settings = Settings(
        paths=tuple(paths),
        model_name=model_name,
        listen=listen,
        workers=workers,
        limits=WorkerLimits(
            max_message_bytes=max_message_bytes,
            max_rows=max_rows,
            max_decoded_bytes=max_decoded_bytes,
            max_streams=max_streams,
            max_bytes_in_flight=max_bytes_in_flight,
        ),
        learning=LearningSettings(
            state, feedback_window, refit_seconds, keep_revisions_days, seconds(label_window)
        ),
        decision_log=decision_log,
        unlabelled=unlabelled,
        drift_window_seconds=seconds(drift_window),
        poll_seconds=poll_seconds,
        grace_seconds=grace_seconds,
        drain_delay_seconds=drain_delay_seconds,
        max_connection_age_seconds=max_connection_age_seconds,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        tokens=tokens_file,
        insecure=insecure,
        metrics_listen=metrics_listen,
        otlp_endpoint=otlp_endpoint,
        log_level=log_level,
    )
    run_worker(settings, lambda address: print(READY_LINE + address, flush=True))
