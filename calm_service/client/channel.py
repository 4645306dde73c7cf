"""The way to a worker: its address, the credentials, and a gRPC channel that opens on first use."""

import codecs
import ipaddress
import os
import re
import threading
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import grpc
from google.protobuf.descriptor import MethodDescriptor

from calm_service.errors import CalmError, quoted

File: TypeAlias = str | os.PathLike[str]

_OPTIONS = (
    # The worker limits its replies.
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # The default of 30 seconds would outlast every retry while replicas are being replaced.
    ("grpc.dns_min_time_between_resolutions_ms", 500),
    ("grpc.keepalive_time_ms", 30_000),
    # Each client has connections of its own, one to each address that the host's name has.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.lb_policy_name", "round_robin"),
)
_HOST_AND_PORT = re.compile(r"(?:\[([^\]]*)\]|([^:]*))(?::\d+)?")


class Security(NamedTuple):
    """The parameters of `Client` that have these names."""

    token: str | None
    tls: bool
    ca: File | None
    cert: File | None
    key: File | None
    insecure: bool


class Channel:
    """A gRPC channel that can be made before a fork or an event loop.

    Parameters
    ----------
    library : module
        `grpc` or `grpc.aio`.
    address : str
        The worker's.
    security : Security
        It is checked at once, and its files are read.
    """

    def __init__(self, library: Any, address: str, security: Security) -> None:
        token, tls, ca, cert, key, insecure = security
        if not isinstance(address, str) or address.startswith(
            ("http://", "https://", "grpc://", "grpcs://")
        ):
            shown = re.sub(r"//.*@", "//", str(address))
            raise CalmError(f"an address is HOST:PORT, with no scheme, not {quoted(shown)}")
        if "@" in address and not address.startswith("unix"):
            raise CalmError("an address is HOST:PORT, with no user or password: give a token")
        if (cert is None) != (key is None):
            raise CalmError("a client's certificate and its key must be given together")
        if token is not None and not (token.isascii() and token.strip().isprintable()):
            raise CalmError("a token is one line of ASCII, without the rights that a worker lists")
        # Otherwise gRPC takes even a call to this machine through `https_proxy`.
        options = [*_OPTIONS, ("grpc.enable_http_proxy", int(not is_local(address)))]
        if tls or ca or cert:
            pems = (_read_pem(file) if file else None for file in (ca, key, cert))
            credentials = grpc.ssl_channel_credentials(*pems)
            self._open = partial(library.secure_channel, address, credentials, options)
        elif token and not (insecure or is_local(address)):
            raise CalmError(
                f"the token would travel to {address} in clear: use TLS (tls=True, --tls) or, on a "
                "network that you trust, insecure=True (--insecure)"
            )
        else:
            self._open = partial(library.insecure_channel, address, options)
        self.address = address
        self.metadata = (("authorization", f"Bearer {token.strip()}"),) if token else None
        self._opening = threading.Lock()
        self._opened: Any = None
        self._is_closed = False
        self._pid = 0
        self._stubs: dict[MethodDescriptor, Any] = {}

    def stub(self, method: MethodDescriptor) -> Any:
        """The method as a callable that takes and gives bytes."""
        if self._pid not in (0, os.getpid()):
            raise CalmError(
                "this client was used before the process forked, and gRPC does not survive that: "
                'make no call before forking, or start processes with "spawn"'
            )
        if method not in self._stubs:
            with self._opening:
                if self._is_closed:
                    raise ValueError("this client is closed")
                if self._opened is None:
                    self._opened, self._pid = self._open(), os.getpid()
            channel = self._opened
            kind = channel.stream_stream if method.server_streaming else channel.unary_unary
            self._stubs[method] = kind(f"/{method.containing_service.full_name}/{method.name}")
        return self._stubs[method]

    def close(self) -> Any:
        """End every call. Under asyncio, what this gives must be awaited unless it is `None`."""
        with self._opening:
            self._is_closed = True
        return None if self._opened is None else self._opened.close()


def is_local(address: str) -> bool:
    """Whether a gRPC target is on this machine by its spelling alone.

    No name is looked up, since it could stand for another machine by the time of the call.
    """
    if address.startswith(("unix:", "unix-abstract:")):
        return True
    if listed := re.fullmatch(r"ipv[46]:(?:///)?(.*)", address):
        return all(map(_is_loopback, listed[1].split(",")))
    return _is_loopback(re.sub(r"^dns:(///)?(?!\d+$)", "", address))


def _is_loopback(host_and_port: str) -> bool:
    parts = _HOST_AND_PORT.fullmatch(host_and_port)
    host = (parts[1] or parts[2] or "") if parts else host_and_port
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    # A worker that listens everywhere gives its address as 0.0.0.0, which leads to this machine.
    return ip.is_loopback or ip.is_unspecified


def _read_pem(file: File) -> bytes:
    """gRPC would take any bytes, and then only say that the worker is unreachable."""
    data = Path(file).read_bytes().removeprefix(codecs.BOM_UTF8)
    if b"-----BEGIN " not in data:
        raise CalmError(f"{file} is not a PEM file")
    return data
