"""Groups of events that are kept from a calibrator, and what is said of them."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration import evidence as ev
from calm_service.calibration.categories import spelled
from calm_service.calibration.evidence import Evidence, no_evidence
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Level
from calm_service.errors import InputError, quoted

ALL = -1
"""In place of a category's code, where a hold is not about one category."""
LEARN = 0
"""In place of a hold's number, for events that are to be learned."""

Kind: TypeAlias = Literal["run", "mixed", "corrections"]


@dataclass(frozen=True)
class HeldFeedback:
    """Events that are stored, but kept from what is served.

    Attributes
    ----------
    number : int
        What names the hold when it is accepted or discarded.
    events : int
        How many there are.
    reason : str
        Why they are held, as a sentence for people.
    since : datetime
        When the first of them arrived.
    """

    number: int
    events: int
    reason: str
    since: datetime


@dataclass(eq=False)
class Hold:
    """What is known of a group of events, which whoever stores them files under `number`."""

    number: int
    kind: Kind
    code: int = ALL
    since: float = field(default_factory=time.time)
    held: Evidence = field(default_factory=no_evidence)
    lead: Evidence = field(default_factory=no_evidence)
    """Of the group's first events, which were learned before there was cause to hold any."""
    context: Evidence = field(default_factory=no_evidence)
    """Of the events that have been learned since the group ended."""

    @property
    def events(self) -> int:
        """How many are held."""
        return round(float(self.held[ev.EVENTS]))

    @property
    def evidence(self) -> Evidence:
        """That of the whole group."""
        return self.held + self.lead

    def described(self, levels: tuple[Level, ...]) -> HeldFeedback:
        """For people. `levels` are the categories, by code from 1."""
        reason = self._reason()
        if self.code > 0:
            reason = f"in {quoted(spelled(levels[self.code - 1]))}, {reason}"
        return HeldFeedback(
            self.number, self.events, reason, datetime.fromtimestamp(self.since, UTC)
        )

    def _reason(self) -> str:
        if self.kind == "corrections":
            return "corrections would change too many learned labels to less likely ones"
        evidence = self.evidence
        found, expected = evidence[[ev.POSITIVES, ev.EXPECTED]] / (evidence[ev.WEIGHT] or 1)
        served = f"the served probabilities expect {100 * expected:.3g}% positives"
        if (label := ev.only_label(evidence)) is not None:
            return f"one class alone: every label is {label}, where {served}"
        if ev.suspicion(evidence) <= 0:
            cause = "too few labels have followed a hold to tell whether it is over"
        elif ev.looks_flipped(evidence):
            cause = "the labels look flipped"
        else:
            cause = "one class is nearly missing"
        return f"{cause}: {100 * max(found, 0):.3g}% are positive, where {served}"


def chosen_holds(holds: list[Hold], number: int | None) -> list[int]:
    """The numbers of all `holds`, or the one that an operator names."""
    numbers = [hold.number for hold in holds]
    if number is None:
        return numbers
    if number not in numbers:
        raise InputError(
            f"there is no hold {number!r}: it may have been released, or joined another"
        )
    return [number]


def interleaved(labels: Floats) -> NDArray[np.intp]:
    """An order that spreads each class evenly, and keeps the order within it.

    Runs that are released together are learned so. As they came, a half-life would forget the
    class that came first.
    """
    is_positive, places = labels > 0.5, np.empty(len(labels))
    for members in (is_positive, ~is_positive):
        places[members] = (np.arange(members.sum()) + 0.5) / max(members.sum(), 1)
    return places.argsort(kind="stable")
