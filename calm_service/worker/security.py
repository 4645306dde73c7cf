"""Reading the files that say who may call what: those for TLS, and bearer tokens with rights."""

import codecs
import re
import ssl
from pathlib import Path

from calm_service.errors import CalmError
from calm_service.worker.ports import is_loopback
from calm_service.worker.settings import PemFiles, Settings

_RIGHTS = {"score", "feedback", "admin"}
_TOKEN = re.compile(r"[!-~]{16,}")


def read_tokens(path: Path) -> dict[str, list[str]]:
    """Each token's rights, from a file whose lines are as in `s3cr3t... score,feedback`."""
    tokens = {}
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        # A token may have been given for the path, so that is not repeated.
        raise CalmError(f"--tokens-file cannot be read: {error.strerror}") from None
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        token, *rest = line.split()
        rights = " ".join(rest).partition("#")[0].replace(",", " ").lower().split()
        # No message quotes the line: any word of it may be a token.
        where = f"{path}, line {number}"
        if _RIGHTS.issuperset(token.lower().rstrip(",").split(",")):
            raise CalmError(f"{where}: the token comes first, and then its rights")
        if not _TOKEN.fullmatch(token):
            raise CalmError(f"{where}: a token needs at least 16 characters, all ASCII")
        if not rights or not _RIGHTS.issuperset(rights):
            raise CalmError(f"{where}: follow the token with any of score, feedback and admin")
        if token in tokens:
            raise CalmError(f"{where}: this token is on an earlier line too")
        tokens[token] = rights
    if not tokens:
        raise CalmError(f"{path} holds no token")
    return tokens


def check_security(settings: Settings) -> None:
    """Refuse settings that are faulty, or that would expose the worker without saying so."""
    if settings.tokens:
        read_tokens(settings.tokens)
    encrypted = read_pem_files(settings) is not None
    guarded = encrypted and (settings.tokens or settings.tls_client_ca)
    for address in filter(None, (settings.listen, settings.metrics_listen)):
        if not (guarded or settings.insecure or is_loopback(address)):
            raise CalmError(
                f"{address} can be reached from other machines: give --tls-cert and "
                "--tls-key with --tokens-file or --tls-client-ca, or else --insecure"
            )


def read_pem_files(settings: Settings) -> PemFiles | None:
    """The checked files for TLS, or `None` where `settings` name none."""
    cert, key, ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or ca):
        return None
    if not (cert and key):
        raise CalmError("TLS needs both --tls-cert and --tls-key")
    files = PemFiles(_pem(cert), _pem(key), _pem(ca) if ca else None)
    # The server relies on this check that the key is the certificate's.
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
    return files


def _pem(path: Path) -> bytes:
    return path.read_bytes().removeprefix(codecs.BOM_UTF8)
