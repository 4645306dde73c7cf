"""Who may call what: TLS, and bearer tokens with rights."""

import codecs
import hashlib
import re
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import grpc
from grpc import StatusCode

from calm_service.errors import CalmError
from calm_service.wire.status import Refusal
from calm_service.worker.ports import is_loopback
from calm_service.worker.settings import Settings

Right: TypeAlias = Literal["score", "feedback", "admin"]

_TOKEN = re.compile(r"[!-~]{16,}")


class Tokens:
    """A file whose lines are a token and its rights, as in `s3cr3t... score,feedback`."""

    def __init__(self, path: Path) -> None:
        # Looked up by hash, so that the time taken tells nothing of any token.
        self._rights: dict[bytes, frozenset[str]] = {}
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        for number, line in enumerate(text.splitlines(), 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            token, *rest = line.split()
            rights = frozenset(" ".join(rest).partition("#")[0].replace(",", " ").lower().split())
            # No message quotes the line: any word of it may be a token.
            where = f"{path}, line {number}"
            if not _TOKEN.fullmatch(token):
                raise CalmError(f"{where}: a token needs at least 16 characters, all ASCII")
            if not rights or not rights <= set(get_args(Right)):
                raise CalmError(f"{where}: follow the token with any of score, feedback and admin")
            if self._rights.setdefault(_hashed(token), rights) is not rights:
                raise CalmError(f"{where}: this token is on an earlier line too")
        if not self._rights:
            raise CalmError(f"{path} holds no token")

    def check(self, metadata: Iterable[tuple[str, str]], right: Right) -> None:
        scheme, _, token = dict(metadata).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal(StatusCode.UNAUTHENTICATED, "this worker needs a bearer token")
        rights = self._rights.get(_hashed(token.strip()))
        if rights is None:
            raise Refusal(StatusCode.UNAUTHENTICATED, "the token is not known")
        if right not in rights:
            raise Refusal(StatusCode.PERMISSION_DENIED, f'the token lacks the right "{right}"')


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def check_security(settings: Settings) -> None:
    """Refuse settings that are faulty, or that would expose the worker without saying so."""
    if settings.tokens:
        Tokens(settings.tokens)
    encrypted = server_credentials(settings) is not None
    guarded = encrypted and (settings.tokens or settings.tls_client_ca)
    for address in filter(None, (settings.listen, settings.metrics_listen)):
        if not (guarded or settings.insecure or is_loopback(address)):
            raise CalmError(
                f"{address} can be reached from other machines: give --tls-cert and "
                "--tls-key with --tokens-file or --tls-client-ca, or else --insecure"
            )


def server_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    cert, key, ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or ca):
        return None
    if not (cert and key):
        raise CalmError("TLS needs both --tls-cert and --tls-key")
    pair, roots = (_pem(key), _pem(cert)), _pem(ca) if ca else None
    # Given a faulty file, gRPC says only that it cannot bind the port.
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        trial.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise CalmError(f"{cert} and {key} are not a PEM certificate and its key") from None
    if ca:
        try:
            trial.load_verify_locations(ca)
        except ssl.SSLError:
            raise CalmError(f"{ca} holds no PEM certificate") from None
    return grpc.ssl_server_credentials([pair], roots, require_client_auth=ca is not None)


def _pem(path: Path) -> bytes:
    return path.read_bytes().removeprefix(codecs.BOM_UTF8)
