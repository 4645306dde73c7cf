"""The chain: how a model grew from the plain additive one, a step at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from calm_service.definition.rules import Partition
from calm_service.engine.data.pooling import Coding

if TYPE_CHECKING:
    from calm_service.render.chain import ChainStep

EffectSource: TypeAlias = Callable[[], Any]
"""Gives the `Effect` on a fit's rows, which a chain only hands on. The default fit makes one only
if this is called."""


@dataclass(frozen=True)
class Snapshot:
    """One step of a chain.

    Attributes
    ----------
    index : int
        The number of steps so far. Step 0 is the plain additive model.
    partitions : mapping of int to Partition
        The regions of each feature that is split after this step.
    r2 : float
        The score that the chain's `metric` names.
    feature : int or None
        The feature that this step split.
    """

    index: int
    partitions: Mapping[int, Partition]
    r2: float
    feature: int | None = None

    @property
    def n_conditional_interactions(self) -> int:
        """K, the number of (feature, conditioning feature) pairs."""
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

    It comes from an estimator or from `select_regions`. A pickled chain keeps its steps, but not
    its rows.

    Attributes
    ----------
    metric : str
        What the snapshots' R² measures.
    coding : Coding
        The features and levels that the snapshots' rules refer to, in its `schema`.
    speciality : str
        What the target had that only an estimator can fit, such as a log link, if anything.
    """

    def __init__(
        self,
        snapshots: Iterable[Snapshot],
        coding: Coding,
        effect: EffectSource,
        metric: str,
        skipped: Iterable[Skipped] = (),
        speciality: str = "",
    ) -> None:
        self._snapshots, self._skipped = tuple(snapshots), tuple(skipped)
        self._effect: EffectSource | None = effect
        self.coding = coding
        self.metric = metric
        self.speciality = speciality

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
    def effect(self) -> Any:
        """The teacher's `Effect` on the chain's rows, or `None` if the chain has been pickled."""
        return None if self._effect is None else self._effect()

    @property
    def gam(self) -> Snapshot:
        """The first snapshot, which is the plain additive model."""
        return self[0]

    @property
    def final(self) -> Snapshot:
        """The last snapshot."""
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
        """Print what each step gained.

        Parameters
        ----------
        ascii : bool, default=False
            Whether to use only ASCII characters.
        """
        from calm_service.render.chain import RejectedSplit, chain_text

        rejected = [
            RejectedSplit(
                self.coding.schema[s.feature].name,
                self._conditioning(s.partition),
                s.gain,
                s.reason.replace("_", " "),
            )
            for s in self._skipped
        ]
        print(chain_text(self._steps(), self.metric, rejected, ascii=ascii))

    def plot(self, *, ax: Any = None, show_plot: bool = True) -> Any:
        """Draw the R² against the number of conditional interactions.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default there is a new figure.
        show_plot : bool, default=True
            Whether to show and return the figure, or to return (figure, axes) unshown.
        """
        from calm_service.render.plots.chain import plot_chain

        return plot_chain(self._steps(), self.metric, ax=ax, show_plot=show_plot)

    def _steps(self) -> list["ChainStep"]:
        from calm_service.render.chain import ChainStep

        steps = [ChainStep(None, (), 0, self.gam.r2)]
        for s in self:
            if s.feature is not None:
                name = self.coding.schema[s.feature].name
                on = self._conditioning(s.partitions[s.feature])
                steps.append(ChainStep(name, on, s.n_conditional_interactions, s.r2))
        return steps

    def _record(self, feature: int, partition: Partition, gain: float) -> dict[str, Any]:
        return {
            "feature": feature,
            "name": self.coding.schema[feature].name,
            "on": ", ".join(self._conditioning(partition)),
            "n_regions": len(partition.leaves),
            "delta_r2": gain,
        }

    def _conditioning(self, partition: Partition) -> tuple[str, ...]:
        return tuple(self.coding.schema[j].name for j in partition.conditioning_features)


def count_interactions(partitions: Mapping[int, Partition]) -> int:
    """K: the number of (feature, conditioning feature) pairs."""
    return sum(len(partition.conditioning_features) for partition in partitions.values())
