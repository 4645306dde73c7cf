"""The chain: how a model grew from the plain additive one, a step at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, overload

from calm_service.engine.effects.probe import Probe
from calm_service.model.rules import Partition
from calm_service.model.schema import Schema

if TYPE_CHECKING:
    from calm_service.views.chain import ChainStep


@dataclass(frozen=True)
class Snapshot:
    """The regions after `index` steps, and their R². `feature` is the one split last."""

    index: int
    partitions: Mapping[int, Partition]
    r2: float
    feature: int | None = None

    @property
    def n_conditional_interactions(self) -> int:
        return count_interactions(self.partitions)


@dataclass(frozen=True)
class Skipped:
    """A proposal that was turned down."""

    feature: int
    partition: Partition
    gain: float
    reason: str


class CalmSequence(Sequence[Snapshot]):
    """A snapshot for each step, from the plain additive model (`gam`) to `final`.

    It comes from an estimator or from `select_regions`. `metric` says what the R² measures.
    A pickled chain keeps its steps, but not its rows.
    """

    def __init__(
        self,
        snapshots: Iterable[Snapshot],
        effect: Probe,
        metric: str,
        skipped: Iterable[Skipped] = (),
    ) -> None:
        self._snapshots, self._skipped = tuple(snapshots), tuple(skipped)
        self._effect: Probe | None = effect
        self._schema: Schema = effect._table.schema
        self.metric = metric

    @overload
    def __getitem__(self, index: int) -> Snapshot: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Snapshot]: ...
    def __getitem__(self, index: int | slice) -> Snapshot | Sequence[Snapshot]:
        return self._snapshots[index]

    def __len__(self) -> int:
        return len(self._snapshots)

    def __repr__(self) -> str:
        change = f"{self.gam.r2:.3f} to {self.final.r2:.3f}"
        return f"<CalmSequence of {len(self) - 1} steps, {self.metric} from {change}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_effect": None}

    @property
    def gam(self) -> Snapshot:
        return self[0]

    @property
    def final(self) -> Snapshot:
        return self[-1]

    @property
    def stages(self) -> list[dict[str, Any]]:
        """For each step: `feature`, `name`, `on`, `n_regions`, `delta_r2` and `cum_r2`."""
        return [
            self._record(now.feature, now.partitions[now.feature], now.r2 - before.r2)
            | {"cum_r2": now.r2}
            for before, now in pairwise(self)
            if now.feature is not None
        ]

    @property
    def skipped(self) -> list[dict[str, Any]]:
        """The proposals turned down, as in `stages`, with a `reason` in place of `cum_r2`."""
        return [
            self._record(s.feature, s.partition, s.gain) | {"reason": s.reason}
            for s in self._skipped
        ]

    def show(self, *, ascii: bool = False) -> None:
        """Print what each step gained."""
        from calm_service.views.chain import RejectedSplit, chain_text

        rejected = [
            RejectedSplit(
                self._schema[s.feature].name,
                self._conditioning(s.partition),
                s.gain,
                s.reason.replace("_", " "),
            )
            for s in self._skipped
        ]
        print(chain_text(self._steps(), self.metric, rejected, ascii=ascii))

    def plot(self, *, ax: Any = None, show_plot: bool = True) -> Any:
        """Draw the R² against the number of conditional interactions."""
        from calm_service.views.plots.chain import plot_chain

        return plot_chain(self._steps(), self.metric, ax=ax, show_plot=show_plot)

    def _steps(self) -> list["ChainStep"]:
        from calm_service.views.chain import ChainStep

        steps = [ChainStep(None, (), 0, self.gam.r2)]
        for s in self:
            if s.feature is not None:
                name, on = self._schema[s.feature].name, self._conditioning(s.partitions[s.feature])
                steps.append(ChainStep(name, on, s.n_conditional_interactions, s.r2))
        return steps

    def _record(self, feature: int, partition: Partition, gain: float) -> dict[str, Any]:
        return {
            "feature": feature,
            "name": self._schema[feature].name,
            "on": ", ".join(self._conditioning(partition)),
            "n_regions": len(partition.leaves),
            "delta_r2": gain,
        }

    def _conditioning(self, partition: Partition) -> tuple[str, ...]:
        return tuple(self._schema[j].name for j in partition.conditioning_features)


def count_interactions(partitions: Mapping[int, Partition]) -> int:
    """K: the number of (feature, conditioning feature) pairs."""
    return sum(len(partition.conditioning_features) for partition in partitions.values())
