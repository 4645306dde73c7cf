"""What a user does with an effect: read it, have it propose regions, and select among them."""

from typing import Self

from numpy.typing import ArrayLike

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Partition, Rule
from calm_service.engine.chain import CalmSequence
from calm_service.engine.data.targets import TargetColumn
from calm_service.engine.data.training import FeatureChoice
from calm_service.engine.handwritten import WrittenPartitions, resolve_partitions
from calm_service.engine.paper.effects.probe import Probe
from calm_service.engine.paper.partitioners import Partitioner, propose
from calm_service.engine.paper.selection import Selector
from calm_service.engine.registry import Params
from calm_service.errors import InputError


class Effect:
    """How a model's output moves with each feature, row by row. It is computed as it is read.

    Make one with `PDP`, `ALE`, `RHALE` or `ShapEffect`.

    Attributes
    ----------
    probe : Probe
        The teacher and its rows, as the engine uses them.
    """

    def __init__(self, probe: Probe) -> None:
        self.probe = probe

    def __sklearn_clone__(self) -> Self:
        # An effect is fixed by its rows and its teacher, so clones share what it has computed.
        return self

    @property
    def data(self) -> Floats:
        """The coded rows."""
        return self.probe.training.X

    def heterogeneity(self, feature: int | str, rule: Rule | None = None) -> float:
        """How much the rows disagree with their mean curve, in the model's units.

        Parameters
        ----------
        feature : int or str
            The feature's index or name.
        rule : Rule, optional
            Only the rows that satisfy it count.
        """
        probe = self.probe
        return probe.local(probe.training.index(feature)).heterogeneity(probe.rows(rule))

    def curve(self, feature: int | str, rule: Rule | None = None) -> Curve:
        """The rows' mean curve, up to a constant.

        Parameters
        ----------
        feature : int or str
            The feature's index or name.
        rule : Rule, optional
            Only the rows that satisfy it count.
        """
        if not len(rows := self.probe.rows(rule)):
            raise InputError("none of the effect's rows satisfies the rule")
        return self.probe.local(self.probe.training.index(feature)).curve(rows)

    def find_regions(
        self,
        *,
        partition_features: FeatureChoice = "heterogeneous",
        conditioning_features: FeatureChoice = "all",
        partitioner: str = "best",
        max_partition_depth: int | None = None,
        min_heterogeneity_drop: float = 0.05,
        partitioner_params: Params = None,
    ) -> dict[int, Partition]:
        """A proposed partition for each feature that is worth splitting, by its index.

        Parameters
        ----------
        partition_features : {"heterogeneous", "all", "numeric"} or list, default="heterogeneous"
            The features to split. By default they are those of at least median heterogeneity.
        conditioning_features : {"all", "numeric"} or list, default="all"
            The features that rules may use.
        partitioner : {"best", "best_level_wise"}, default="best"
            Whether each region gets its own split, or each level of the tree one.
        max_partition_depth : int, optional
            The most splits above a region. The default is 2.
        min_heterogeneity_drop : float, default=0.05
            The share of heterogeneity that a split must remove.
        partitioner_params : dict, optional
            Further settings, as for the estimators.
        """
        finder = Partitioner.of(
            partitioner, max_partition_depth, min_heterogeneity_drop, partitioner_params
        )
        return propose(self.probe, partition_features, finder, conditioning_features)

    def select_regions(
        self,
        partitions: WrittenPartitions | None = None,
        y: ArrayLike | None = None,
        *,
        min_r2_gain: float = 0.01,
        min_relative_r2_gain: float | None = None,
        max_conditional_interactions: int | None = 10,
        max_partitions: int | None = None,
    ) -> CalmSequence:
        """Accept partitions greedily, by what they add to the surrogate's R².

        Parameters
        ----------
        partitions : dict, optional
            The proposals, by feature. By default they are those of `find_regions()`.
        y : array-like, optional
            What the surrogate explains. By default that is the model's output.
        min_r2_gain : float, default=0.01
            What a step must add.
        min_relative_r2_gain : float, optional
            Lowers `min_r2_gain` to this share of what is still unexplained.
        max_conditional_interactions : int or None, default=10
            The most (feature, conditioning feature) pairs.
        max_partitions : int, optional
            The most features that are split.

        Returns
        -------
        CalmSequence
        """
        selector = Selector(
            min_r2_gain, min_relative_r2_gain, max_conditional_interactions, max_partitions
        )
        table = self.probe.training
        target = None if y is None else TargetColumn.read(y, "regression", len(table.X)).values
        found = self.find_regions() if partitions is None else resolve_partitions(partitions, table)
        return selector.chain(lambda: self, found, table, target)
