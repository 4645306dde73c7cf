"""Addresses to listen on."""

import ipaddress
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from calm_service.errors import CalmError, quoted


def resolve(address: str) -> tuple[socket.AddressFamily, Any]:
    """The one socket address that `HOST:PORT` stands for, IPv4 where there is a choice."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16):
        raise CalmError(f"an address is HOST:PORT, as in 127.0.0.1:50051, not {quoted(address)}")
    try:
        found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise CalmError(f"the host {quoted(host)} is not known") from None
    family, *_, where = min(found, key=lambda entry: entry[0])
    return family, where


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(resolve(address)[1][0]).is_loopback


def address_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@contextmanager
def explained(address: str) -> Iterator[None]:
    """Name the address in a failure to bind it."""
    try:
        yield
    except OSError as error:
        raise CalmError(f"cannot listen on {address}: {error.strerror}") from None


def is_shared(workers: int) -> bool:
    """Whether gRPC binds with SO_REUSEPORT, which lets any later gRPC server take half the calls.

    Only on Linux can it bind a reserved port without.
    """
    return workers > 1 or sys.platform != "linux"


@contextmanager
def reserved(address: str, workers: int) -> Iterator[str]:
    """Keep a free port for our own processes, and give its address.

    SO_REUSEPORT shares a taken port in silence. This socket binds without it, so it fails then;
    and it never listens, so it takes no connection.
    """
    family, where = resolve(address)
    with socket.socket(family) as holder:
        with explained(address):
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(where)
        if is_shared(workers):
            # From here on only a socket with SO_REUSEPORT may join, even while none listens.
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        yield address_of(holder)
