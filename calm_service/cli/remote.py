"""Reaching a worker from the command line."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from calm_service.client import Client


def connect(
    address: str,
    *,
    token_file: Path | None = None,
    tls: bool = False,
    ca: Path | None = None,
    cert: Path | None = None,
    key: Path | None = None,
) -> "Client":
    """A client. CALM_TOKEN, CALM_TLS, CALM_CA, CALM_CERT and CALM_KEY fill what is not given."""
    from calm_service.client import Client

    return Client(
        address,
        token=token_file.read_text("utf-8-sig", "replace") if token_file else _variable("TOKEN"),
        tls=tls or (_variable("TLS") or "").lower() in ("1", "true", "yes"),
        ca=ca or _variable("CA"),
        cert=cert or _variable("CERT"),
        key=key or _variable("KEY"),
    )


def _variable(name: str) -> str | None:
    return os.getenv(f"CALM_{name}") or None
