"""How a worker is set up."""

from dataclasses import dataclass, field
from pathlib import Path

from calm_service.protocol.limits import WorkerLimits


@dataclass(frozen=True)
class LearningSettings:
    """The flags that concern feedback."""

    state: str | None = field(default=None, repr=False)
    """A file's path or a PostgreSQL address, which may hold a password. `None` is the default."""
    window: int = 1_000_000
    refit_seconds: float = 1.0
    keep_days: float = 7.0
    label_window: float = 0.0
    """In seconds."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `calm serve`, which docs/serving.md describes."""

    paths: tuple[Path, ...]
    model_name: str | None
    listen: str
    workers: int | None
    limits: WorkerLimits
    learning: LearningSettings
    decision_log: Path | None
    unlabelled: int | None
    drift_window_seconds: float
    poll_seconds: float
    grace_seconds: float
    drain_delay_seconds: float
    max_connection_age_seconds: float
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    tokens: Path | None
    insecure: bool
    metrics_listen: str | None
    otlp_endpoint: str | None
    log_level: str


@dataclass(frozen=True)
class PemFiles:
    """The contents of the files for TLS."""

    certificates: bytes
    key: bytes = field(repr=False)
    client_authorities: bytes | None


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """What the Rust server is started with."""

    threads: int
    limits: WorkerLimits
    tokens: dict[str, list[str]] | None = field(repr=False)
    """Each token's rights."""
    tls: PemFiles | None
    max_connection_age_seconds: float
    """0 is no limit."""
    backend: Path
    """The Unix socket of the services that Python answers."""
    release: str
    log_refusals: bool
    log_decisions: bool
    sample_rows: bool
    trace_headers: list[str] | None
    """The headers that carry a caller's trace. With `None`, no span is recorded."""
