"""Plots on matplotlib, which only this package imports."""

from calm_service.extras import needs_extra

with needs_extra("plot"):
    import matplotlib  # noqa: F401
