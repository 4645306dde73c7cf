"""What a user does with an effect: read it, have it propose regions, and select among them."""

from numpy.typing import ArrayLike

from calm_service.engine.chain import CalmSequence
from calm_service.engine.effects.probe import Probe
from calm_service.engine.handwritten import WrittenPartitions, resolve_partitions
from calm_service.engine.partitioners import Partitioner, propose
from calm_service.engine.registry import Params
from calm_service.engine.selection import Selector
from calm_service.engine.targets import Target
from calm_service.engine.training import FeatureChoice
from calm_service.errors import InputError
from calm_service.model.curve import Curve
from calm_service.model.rules import Partition, Rule


class Effect(Probe):
    """How the output of `model` moves with each feature of `data`. Computed when first needed.

    `model` is a callable on coded rows, a fitted estimator or a torch module. It is read on at
    most `nof_instances` rows, drawn with `random_state`. `schema`, and the keywords of
    `find_regions` and `select_regions`, are as for the estimators.
    """

    def heterogeneity(self, feature: int | str, rule: Rule | None = None) -> float:
        """How much the rows, or those that satisfy `rule`, disagree with their mean curve."""
        return self._local(self._table.index(feature)).heterogeneity(self._rows(rule))

    def curve(self, feature: int | str, rule: Rule | None = None) -> Curve:
        """The mean curve of the rows, or of those that satisfy `rule`, up to a constant."""
        rows = self._rows(rule)
        if not len(rows):
            raise InputError("none of the effect's rows satisfies the rule")
        return self._local(self._table.index(feature)).curve(rows)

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
        """A proposed partition for each feature that is worth splitting."""
        finder = Partitioner.of(
            partitioner, max_partition_depth, min_heterogeneity_drop, partitioner_params
        )
        return propose(self, partition_features, finder, conditioning_features)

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
        """Accept `partitions` (else those of `find_regions()`) by their gain in the R² with
        which the surrogate explains `y` (else the teacher's output)."""
        selector = Selector(
            min_r2_gain, min_relative_r2_gain, max_conditional_interactions, max_partitions
        )
        table = self._table
        target = None if y is None else Target.read(y, "regression", len(table.X)).values
        if partitions is None:
            return selector.chain(self, self.find_regions(), table, target)
        return selector.chain(self, resolve_partitions(partitions, table), table, target)
