"""How a worker is set up."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from calm_service.wire.limits import WorkerLimits

if TYPE_CHECKING:  # `calm --help` imports this module
    from calm_service.worker.learning import LearningSettings

WINDOW_BYTES = 4 << 20
"""How much a client may send on one call ahead of what the worker has read."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `calm serve`."""

    paths: tuple[Path, ...]
    listen: str
    workers: int
    limits: WorkerLimits
    learning: "LearningSettings"
    poll_seconds: float
    grace_seconds: float
    drain_delay_seconds: float
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    tokens: Path | None
    insecure: bool
    metrics_listen: str | None
    otlp_endpoint: str | None
    log_level: str
