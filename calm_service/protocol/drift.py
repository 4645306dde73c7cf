"""A worker's measure of drift, from its message."""

from dataclasses import dataclass

from calm_service.generated import drift_pb2 as pb


@dataclass(frozen=True)
class StabilityIndex:
    """A population stability index. Under 0.1 is stable, and over 0.25 is a large shift."""

    index: float
    chance: float
    """An index that so many rows seldom exceed by sampling alone."""
    is_lower_bound: bool = False
    """One bin of the training histogram spans several deciles, and a move within it is not seen."""


@dataclass(frozen=True)
class VersionDrift:
    """How far the rows that one version has scored lately are from its training rows.

    Attributes
    ----------
    version : int
        The model's version.
    rows : int
        The size of the uniform sample that was measured.
    features : dict of str to StabilityIndex
        Each feature's population stability `index`, what `chance` alone seldom exceeds, and whether
        it `is_lower_bound`.
    score : StabilityIndex or None
        That of the raw score, less any offset.
    is_score_estimated : bool
        Whether the file lacks the training scores, so that those of independent features stand in.
    """

    version: int
    rows: int
    features: dict[str, StabilityIndex]
    score: StabilityIndex | None
    is_score_estimated: bool


def read_drift(reply: pb.DriftResponse) -> list[VersionDrift]:
    return [
        VersionDrift(
            each.version,
            each.rows,
            {f.name: StabilityIndex(f.index, f.chance, f.is_lower_bound) for f in each.features},
            StabilityIndex(each.score.index, each.score.chance) if each.HasField("score") else None,
            each.is_score_estimated,
        )
        for each in reply.versions
    ]
