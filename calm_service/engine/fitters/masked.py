"""The masked design: one column for each (feature, region)."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from calm_service import _kernels
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.rules import Leaf, Partition
from calm_service.definition.schema import Feature
from calm_service.definition.wording import describe_rule
from calm_service.errors import InputError, ModelError


class MaskedTransform:
    """Spreads each feature over its regions' columns. A partition of one leaf is dropped.

    Parameters
    ----------
    partitions : mapping of int to Partition
        The regions of each feature that is split.
    dim : int
        The number of features.
    feature_names : sequence of str or Feature
        The features' names. With a `Feature`, the new names show its levels and not their codes.

    Attributes
    ----------
    columns : list of (int, Leaf or None, str)
        The source feature, the leaf and the name of each new column.
    foi_2_cols : dict of int to list of int
        Each feature's new columns.
    """

    def __init__(
        self, partitions: Mapping[int, Partition], dim: int, feature_names: Sequence[str | Feature]
    ) -> None:
        schema = [f if isinstance(f, Feature) else Feature(str(f)) for f in feature_names]
        if len(schema) != dim:
            raise ModelError(f"there are {len(schema)} names for {dim} features")
        for j, partition in partitions.items():
            for k in (j, *partition.conditioning_features):
                if k not in range(dim):
                    raise ModelError(f"a partition names feature {k!r}, but there are {dim}")
        self.partitions = {j: p for j, p in partitions.items() if len(p.leaves) > 1}
        self.dim = dim
        self.feature_names = [feature.name for feature in schema]
        self.columns: list[tuple[int, Leaf | None, str]] = []
        self.foi_2_cols: dict[int, list[int]] = {}
        for j, name in enumerate(self.feature_names):
            first = len(self.columns)
            if j in self.partitions:
                for leaf in self.partitions[j].leaves:
                    self.columns.append((j, leaf, f"{name} | {describe_rule(leaf.rule, schema)}"))
            else:
                self.columns.append((j, None, name))
            self.foi_2_cols[j] = list(range(first, len(self.columns)))

    @property
    def new_names(self) -> list[str]:
        """The new columns' names."""
        return [name for _, _, name in self.columns]

    def transform(self, X: ArrayLike) -> tuple[Floats, Booleans]:
        """The masked design, which is zero where inactive, and which of its entries are active.

        Parameters
        ----------
        X : array-like of shape (rows, dim)
            Coded rows.
        """
        rows = np.require(X, np.float64, ["C", "A", "E"])
        if rows.ndim != 2 or rows.shape[1] != self.dim:
            raise InputError(f"X must have shape (rows, {self.dim}), but has {rows.shape}")
        design = np.empty((len(rows), len(self.columns)))
        mask = np.zeros(design.shape, dtype=bool)
        _kernels.masked_transform([(j, leaf) for j, leaf, _ in self.columns], rows, design, mask)
        return design, mask
