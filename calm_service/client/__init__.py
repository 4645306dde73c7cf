"""Clients of a worker."""

from calm_service.client.async_client import AsyncClient
from calm_service.client.client import Client
from calm_service.client.failures import RemoteError

__all__ = ["AsyncClient", "Client", "RemoteError"]
