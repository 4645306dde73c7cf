"""The paper's selection: accept proposals greedily while the surrogate's R² rises."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from calm_service.engine.chain import CalmSequence, Skipped, Snapshot, count_interactions
from calm_service.engine.surrogate import Surrogates
from calm_service.engine.training import TrainingTable
from calm_service.model.arrays import Floats
from calm_service.model.rules import Partition

if TYPE_CHECKING:
    from calm_service.engine.effects.effect import Effect

# A smaller gain is rounding.
_NO_GAIN = 1e-9


def select_by_r2_gain(
    effect: "Effect",
    proposals: Mapping[int, Partition],
    table: TrainingTable,
    target: Floats | None,
    *,
    min_gain: float,
    relative_gain: float | None,
    max_interactions: int | None,
    max_partitions: int | None,
) -> CalmSequence:
    """The chain that best explains `target`, else the teacher, on the rows of `table`."""
    surrogates = Surrogates(effect, table, target)
    snapshots, waiting = [Snapshot(0, {}, surrogates.r2({}))], dict(proposals)
    while True:
        now = snapshots[-1]
        gains = {j: surrogates.r2({**now.partitions, j: p}) - now.r2 for j, p in waiting.items()}
        least = min_gain if relative_gain is None else min(min_gain, relative_gain * (1 - now.r2))
        worthy = {j: gain for j, gain in gains.items() if gain > _NO_GAIN and gain >= least}
        limit = ""
        if not worthy:
            break
        best = max(worthy, key=worthy.__getitem__)
        after = {**now.partitions, best: waiting[best]}
        if max_partitions is not None and len(after) > max_partitions:
            limit = "max_partitions"
        elif max_interactions is not None and count_interactions(after) > max_interactions:
            limit = "max_conditional_interactions"
        if limit:
            break
        snapshots.append(Snapshot(len(snapshots), after, now.r2 + gains[best], best))
        del waiting[best]

    skipped = []
    for j, gain in gains.items():
        reason = limit if j in worthy else "below_threshold" if gain > _NO_GAIN else "redundant"
        skipped.append(Skipped(j, waiting[j], gain, reason))
    return CalmSequence(snapshots, effect, "R² of the surrogate", skipped)
