"""The flags of every command that calls a worker."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from calm_service.cli.flag_groups import flag_group
from calm_service.errors import CalmError

if TYPE_CHECKING:
    from calm_service.client import Client

LOCAL_WORKER = "127.0.0.1:50051"
Remote = Annotated[str, Option(metavar="ADDRESS", envvar="CALM_REMOTE", help="The worker.")]


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """How a command proves itself to a worker, and the worker to it."""

    token_file: Annotated[
        Path | None, Option(help="A file with the bearer token. Or put the token in CALM_TOKEN.")
    ] = None
    tls: Annotated[
        bool, Option("--tls", help="Use TLS, trusting public authorities. Or CALM_TLS=1.")
    ] = False
    ca: Annotated[Path | None, Option(help="Use TLS, trusting this authority. Or CALM_CA.")] = None
    cert: Annotated[Path | None, Option(help="Ours, for mutual TLS. Or CALM_CERT.")] = None
    key: Annotated[Path | None, Option(help="That certificate's private key. Or CALM_KEY.")] = None
    insecure: Annotated[
        bool,
        Option(
            "--insecure", help="Send the token without TLS beyond loopback. Or CALM_INSECURE=1."
        ),
    ] = False

    @property
    def files(self) -> list[str | Path | None]:
        """The files that `connect` reads."""
        variables = (os.getenv(f"CALM_{name}") for name in ("CA", "CERT", "KEY"))
        return [self.token_file, self.ca, self.cert, self.key, *variables]

    def connect(self, address: str) -> "Client":
        """A client of the worker at `address`. A flag comes before its variable."""
        from calm_service.client import Client

        token = os.getenv("CALM_TOKEN") or None
        if self.token_file:
            try:
                token = self.token_file.read_text("utf-8-sig", "replace")
            except OSError as error:
                # The token itself may have been given for the path, so that is not repeated.
                raise CalmError(
                    f"--token-file cannot be read: {error.strerror}. It takes a file's path, and "
                    "CALM_TOKEN takes the token itself"
                ) from None
        return Client(
            address,
            token=token,
            tls=self.tls or _is_set("CALM_TLS"),
            ca=self.ca or os.getenv("CALM_CA") or None,
            cert=self.cert or os.getenv("CALM_CERT") or None,
            key=self.key or os.getenv("CALM_KEY") or None,
            insecure=self.insecure or _is_set("CALM_INSECURE"),
        )


def _is_set(variable: str) -> bool:
    return os.getenv(variable, "").strip().lower() in ("1", "true", "yes", "on")


with_credentials = flag_group("credentials", Credentials)
"""Gives these flags to a command, in the place of its parameter `credentials: Credentials`."""
