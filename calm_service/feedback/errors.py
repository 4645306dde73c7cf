"""Why the feedback store could not do what was asked."""

from calm_service.errors import CalmError


class StoreUnavailable(CalmError):
    """The database did not answer. The same call may work later."""


class StoreUnusable(StoreUnavailable):
    """The database will not do until an operator steps in."""


class NotStored(CalmError):
    """The store has no such model or revision."""
