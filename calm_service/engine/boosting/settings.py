"""What a user may set of the fitter and of the search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from calm_service.definition.schema import Schema
from calm_service.engine.checks import check_count, check_keys
from calm_service.errors import ModelError, quoted

T = TypeVar("T")


@dataclass(frozen=True)
class BoostSettings:
    """The `curve_fitter_params` of `"boost"`. Features are keyed by name or by index."""

    outer_bags: int = 16
    learning_rate: float = 0.15
    max_bins: int | None = None
    max_rounds: int = 1000
    special_values: Sequence[float] | Mapping[str | int, Sequence[float]] = ()
    monotone: Mapping[str | int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, params: Mapping[str, Any] | None) -> "BoostSettings":
        advice = '; for interpret\'s settings, set curve_fitter="ebm"'
        check_keys(
            'the curve_fitter_params of "boost"', params or (), cls.__dataclass_fields__, advice
        )
        return cls(**params or {})

    def __post_init__(self) -> None:
        check_count("outer_bags", self.outer_bags, 1, 1024)
        check_count("max_rounds", self.max_rounds, 1)
        if self.max_bins is not None:
            check_count("max_bins", self.max_bins, 2, 65536)
        if not isinstance(self.learning_rate, Real) or not 0 < self.learning_rate <= 1:
            raise ModelError(f"learning_rate must be in (0, 1], but is {self.learning_rate!r}")
        if not isinstance(self.monotone, Mapping):
            raise ModelError(f"monotone must map features to 1 or -1, but is {self.monotone!r}")
        for key, direction in self.monotone.items():
            if direction not in (-1, 0, 1):
                raise ModelError(f"monotone[{key!r}] must be 1, -1 or 0, but is {direction!r}")

    def directions(self, schema: Schema) -> list[int]:
        """For each feature, 1 if its curves may only rise, −1 if only fall, else 0."""
        given = _by_index("monotone", {k: v for k, v in self.monotone.items() if v}, schema)
        return [int(given.get(index, 0)) for index in range(len(schema))]

    def monotone_features(self, schema: Schema) -> list[int]:
        """The features in which the score is to be monotone."""
        return [j for j, direction in enumerate(self.directions(schema)) if direction]

    def specials(self, schema: Schema) -> list[list[float]]:
        """For each feature, its special values, ascending."""
        if not isinstance(self.special_values, Mapping):
            return [_numbers(self.special_values)] * len(schema)
        given = _by_index("special_values", self.special_values, schema)
        return [_numbers(given.get(index, ())) for index in range(len(schema))]


@dataclass(frozen=True)
class SearchLimits:
    """Bounds on the model that the search returns. Features are given by index.

    `None` is no bound, except for the depth, where it is the search's default.
    """

    max_conditional_interactions: int | None = 10
    max_partitions: int | None = None
    max_partition_depth: int | None = None
    partition_features: Sequence[int] | None = None
    conditioning_features: Sequence[int] | None = None

    @property
    def depth(self) -> int:
        return 3 if self.max_partition_depth is None else self.max_partition_depth

    def admit(self, conditioning: Sequence[int]) -> bool:
        """Whether the caps allow a model whose split features have these counts of conditions."""
        pairs, features = self.max_conditional_interactions, self.max_partitions
        return (pairs is None or sum(conditioning) <= pairs) and (
            features is None or len(conditioning) <= features
        )


def _numbers(given: Any) -> list[float]:
    values = np.atleast_1d(given)
    if values.ndim > 1 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise ModelError(f"special_values must be finite numbers, not {given!r}")
    return sorted(set(map(float, values)))


def _by_index(parameter: str, given: Mapping[str | int, T], schema: Schema) -> dict[int, T]:
    indexes: dict[str | int, int] = {feature.name: i for i, feature in enumerate(schema)}
    indexes.update({index: index for index in range(len(schema))})
    for key in given:
        if key not in indexes:
            raise ModelError(f"{parameter} names {quoted(key)}, which is not a feature")
        feature = schema[indexes[key]]
        if feature.levels is not None:
            raise ModelError(f"{parameter} is for numbers, but {quoted(feature.name)} has levels")
    return {indexes[key]: value for key, value in given.items()}
