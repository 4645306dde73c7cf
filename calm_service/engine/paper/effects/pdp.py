"""Partial dependence."""

from typing import Any

from calm_service.engine.paper.effects.effect import Effect
from calm_service.engine.paper.effects.probe import Probe


class PDP(Effect):
    """Each row's centred ICE curve: the output as one feature runs over a grid of 30 points.

    Parameters
    ----------
    data : table
        The rows on which the model is read.
    model : callable, fitted estimator or torch module
        The teacher. A callable takes coded rows, and gives a value or a probability for each.
    nof_instances : int or "all", optional
        The most rows to read. The default is 100,000, and fewer beyond 20 features.
    schema : dict, optional
        The columns' `feature_names` and `feature_types`, as for the estimators.
    random_state : int or None, default=42
        The seed with which those rows are drawn.
    """

    def __init__(
        self,
        data: Any,
        model: Any,
        *,
        nof_instances: int | str | None = None,
        schema: Any = None,
        random_state: int | None = 42,
    ) -> None:
        super().__init__(Probe(data, model, nof_instances, schema, random_state))
