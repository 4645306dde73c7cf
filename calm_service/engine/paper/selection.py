"""The paper's selection: accept proposals greedily while the surrogate's R² rises."""

from collections.abc import Mapping
from dataclasses import dataclass

from calm_service.definition.arrays import Floats
from calm_service.definition.rules import Partition
from calm_service.engine.chain import (
    CalmSequence,
    EffectSource,
    Skipped,
    Snapshot,
    count_interactions,
)
from calm_service.engine.checks import check_cap, check_share
from calm_service.engine.data.training import TrainingData
from calm_service.engine.paper.surrogate import Surrogates

# A gain below this is rounding error.
_NO_GAIN = 1e-9


@dataclass(frozen=True)
class Selector:
    """The limits of the greedy selection, named as the estimators name them."""

    min_r2_gain: float
    min_relative_r2_gain: float | None
    max_conditional_interactions: int | None
    max_partitions: int | None

    def __post_init__(self) -> None:
        check_share("min_r2_gain", self.min_r2_gain)
        check_share("min_relative_r2_gain", self.min_relative_r2_gain or 0)
        check_cap("max_conditional_interactions", self.max_conditional_interactions)
        check_cap("max_partitions", self.max_partitions)

    def chain(
        self,
        effect: EffectSource,
        proposals: Mapping[int, Partition],
        table: TrainingData,
        target: Floats | None,
    ) -> CalmSequence:
        """The chain that best explains `target`, else the teacher, on the rows of `table`."""
        r2 = Surrogates(effect().probe, table, target).r2
        snapshots, waiting = [Snapshot(0, {}, r2({}))], dict(proposals)
        while True:
            now, least, limit = snapshots[-1], self.min_r2_gain, ""
            if self.min_relative_r2_gain is not None:
                least = min(least, self.min_relative_r2_gain * (1 - now.r2))
            gains = {j: r2({**now.partitions, j: p}) - now.r2 for j, p in waiting.items()}
            worthy = {j: gain for j, gain in gains.items() if gain > _NO_GAIN and gain >= least}
            if not worthy:
                break
            best = max(worthy, key=worthy.__getitem__)
            after = {**now.partitions, best: waiting[best]}
            if limit := self._cap_passed_by(after):
                break
            snapshots.append(Snapshot(len(snapshots), after, now.r2 + gains[best], best))
            del waiting[best]

        skipped = []
        for j, gain in gains.items():
            reason = limit if j in worthy else "below_threshold" if gain > _NO_GAIN else "redundant"
            skipped.append(Skipped(j, waiting[j], gain, reason))
        return CalmSequence(snapshots, table.coding, effect, "R² of the surrogate", skipped)

    def _cap_passed_by(self, partitions: Mapping[int, Partition]) -> str:
        if self.max_partitions is not None and len(partitions) > self.max_partitions:
            return "max_partitions"
        most = self.max_conditional_interactions
        if most is not None and count_interactions(partitions) > most:
            return "max_conditional_interactions"
        return ""
