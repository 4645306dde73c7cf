"""Addresses to listen on."""

import ipaddress
import socket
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
    """Whether only this machine can reach `address`."""
    return ipaddress.ip_address(resolve(address)[1][0]).is_loopback


def address_of(bound: socket.socket) -> str:
    """The `HOST:PORT` of a `bound` socket."""
    host, port = bound.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@contextmanager
def reserved(address: str) -> Iterator[socket.socket]:
    """A socket that is bound to `address`, and takes no connection yet."""
    family, where = resolve(address)
    with socket.socket(family) as port:
        with _explained(address):
            port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            port.bind(where)
        yield port


@contextmanager
def listening(port: socket.socket) -> Iterator[None]:
    """Open a reserved `port`, for the block to hand over. Our own hold on it ends with that."""
    with port:
        with _explained(address_of(port)):
            port.listen(socket.SOMAXCONN)
        yield


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CalmError(f"cannot listen on {address}: {error.strerror}") from None
