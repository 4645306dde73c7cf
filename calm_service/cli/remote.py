"""The flags of every command that calls a worker."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from calm_service.cli.flag_groups import flag_group

if TYPE_CHECKING:
    from calm_service.client import Client


@dataclass(frozen=True, kw_only=True)
class Credentials:
    token_file: Annotated[
        Path | None, Option(help="A file with the bearer token. Or put the token in CALM_TOKEN.")
    ] = None
    tls: Annotated[
        bool, Option("--tls", help="Use TLS, trusting public authorities. Or CALM_TLS=1.")
    ] = False
    ca: Annotated[Path | None, Option(help="Use TLS, trusting this authority. Or CALM_CA.")] = None
    cert: Annotated[Path | None, Option(help="Ours, for mutual TLS. Or CALM_CERT.")] = None
    key: Annotated[Path | None, Option(help="That certificate's private key. Or CALM_KEY.")] = None

    def connect(self, address: str) -> "Client":
        from calm_service.client import Client

        token = os.getenv("CALM_TOKEN") or None
        if self.token_file:
            token = self.token_file.read_text("utf-8-sig", "replace")
        return Client(
            address,
            token=token,
            tls=self.tls or os.getenv("CALM_TLS", "").lower() in ("1", "true", "yes"),
            ca=self.ca or os.getenv("CALM_CA") or None,
            cert=self.cert or os.getenv("CALM_CERT") or None,
            key=self.key or os.getenv("CALM_KEY") or None,
        )


with_credentials = flag_group("credentials", Credentials)
"""Gives these flags to a command, in the place of its parameter `credentials: Credentials`."""
