"""Clients of a worker."""
