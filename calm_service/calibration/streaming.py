"""A slope and a bias for each category, learned as labels arrive."""

import math
import warnings
from copy import deepcopy
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from calm_service.calibration.categories import MAX_CATEGORIES, Categories
from calm_service.calibration.category import LineCalibrator
from calm_service.calibration.events import TWO_CLASSES_ONLY, Events, read_events
from calm_service.calibration.guard import Guard
from calm_service.calibration.histograms import Histograms
from calm_service.calibration.holds import LEARN, HeldFeedback, chosen_holds, interleaved
from calm_service.calibration.plausibility import check_both_classes, check_fit, check_scale
from calm_service.calibration.table import CalibrationTable, Calibrator
from calm_service.errors import InputWarning, ModelError

# The fit that events are judged by is renewed once this share of what is remembered is newer than
# it, but not before so many events for each category have paid for the work.
_STALE_SHARE = 0.1
_LEAST_EVENTS, _LEAST_EVENTS_EACH = 50, 5


class StreamingCalibrator(LineCalibrator):
    """`CategoryCalibrator`'s fit, from a histogram of fixed size for each category.

    Until it learns, it changes nothing. Events that its probabilities cannot plausibly have
    produced are held, and listed in `held_`. A worker updates this calibrator, and no other, from
    feedback.

    Parameters
    ----------
    half_life : float, optional
        An event's weight halves for every this many later events of its category. By default
        nothing is forgotten.
    max_categories : int, default 10,000
        An event that would bring one more category is refused.

    Examples
    --------
    >>> stream = StreamingCalibrator(half_life=1000)
    >>> stream.partial_fit([0.3, -1.2], [1, 0], ["law", "physics"]).categories_
    ('law', 'physics')
    """

    def __init__(self, half_life: float | None = None, *, max_categories: int = 10_000) -> None:
        if half_life is not None and not (
            isinstance(half_life, Real) and 1 <= float(half_life) < math.inf
        ):
            raise ModelError(f"half_life must be a count of events, from 1, but is {half_life!r}")
        if not (
            isinstance(max_categories, Integral) and 1 <= int(max_categories) <= MAX_CATEGORIES
        ):
            raise ModelError(
                f"max_categories must be from 1 to {MAX_CATEGORIES}, but is {max_categories!r}"
            )
        self.half_life: float | None = half_life
        self.max_categories: int = max_categories
        self._begin(Histograms(Categories(limit=max_categories)))

    @property
    def held_(self) -> tuple[HeldFeedback, ...]:
        """The groups of events that `partial_fit` has held, the oldest first."""
        levels = self.histograms.categories.levels
        return tuple(hold.described(levels) for hold in self._guard.holds())

    def fit(self, logits: Any, labels: Any, category: Any = None, *, weights: Any = None) -> Self:
        """Forget everything, and learn these events.

        Parameters
        ----------
        logits, labels, category, weights
            As for `CategoryCalibrator.fit`.

        Returns
        -------
        self
        """
        known = Categories(limit=self.max_categories)
        events, categories = read_events(known, logits, labels, category, weights)
        check_fit(events)
        check_both_classes(events)
        return self.fit_events(events, categories)

    def fit_events(self, events: Events, categories: Categories) -> Self:
        """Fit on `events` that are already read and checked, of those `categories`."""
        self._begin(Histograms(Categories(limit=self.max_categories)))
        return self._learn(events, categories)

    def partial_fit(
        self, logits: Any, labels: Any, category: Any = None, *, weights: Any = None
    ) -> Self:
        """Learn these events, in order. If one is refused, none is learned.

        Events that the present probabilities cannot plausibly have produced, such as one class
        alone or flipped labels, are held with an `InputWarning`. They are learned if later events
        explain them, or by `accept_held`. A saved model does not keep them.

        Parameters
        ----------
        logits, labels, category, weights
            As for `CategoryCalibrator.fit`.

        Returns
        -------
        self
        """
        known = self.histograms.categories
        events, categories = read_events(known, logits, labels, category, weights)
        check_scale(events)
        if not len(events.codes):
            return self
        served = self._reference(len(events.codes)).log_odds(events.codes, events.logits)
        holds, moves = self._guard.judge(events, served)
        for old, new in moves.items():
            if old in self._held:
                self._held.setdefault(new, []).extend(self._held.pop(old))
        learned = self._held.pop(LEARN, [])
        numbers = np.unique(holds[holds != LEARN]).tolist() if holds.any() else []
        begun = [number for number in numbers if number not in self._held]
        for number in numbers:
            self._held.setdefault(number, []).append(events[holds == number])
        passed = events[holds == LEARN] if numbers else events
        if learned:
            passed = Events.joined([*learned, passed])
            passed = passed[interleaved(passed.labels)]
        self.histograms.admit(categories)
        self.histograms.unsettle(self._guard.unsettled(self.histograms.settled, passed.codes))
        self._learn(passed, categories)
        if begun:
            reason = next(held.reason for held in self.held_ if held.number == begun[0])
            message = f"events are held, and not learned: {reason}. See held_ and accept_held"
            warnings.warn(message, InputWarning, stacklevel=2)
        return self

    def accept_held(self, hold: int | None = None) -> Self:
        """Learn events that were held.

        Parameters
        ----------
        hold : int, optional
            The `number` of one of `held_`. By default, all of them.

        Returns
        -------
        self
        """
        if numbers := chosen_holds(self._guard.holds(), hold):
            self._guard.accept(numbers)
            events = Events.joined([part for number in numbers for part in self._held.pop(number)])
            self.histograms.unsettle([])
            self._learn(events[interleaved(events.labels)], self.histograms.categories)
            self._events_left = 0.0
        return self

    def discard_held(self, hold: int | None = None) -> Self:
        """Drop events that were held.

        Parameters
        ----------
        hold : int, optional
            The `number` of one of `held_`. By default, all of them.

        Returns
        -------
        self
        """
        numbers = chosen_holds(self._guard.holds(), hold)
        self._guard.remove(numbers)
        for number in numbers:
            del self._held[number]
        return self

    def start_from(self, calibrator: Calibrator) -> Self:
        """Forget everything, and give another calibrator's probabilities until labels disagree.

        Parameters
        ----------
        calibrator : calibrator
            A fitted one of any kind. A streaming calibrator hands over its evidence too. An
            anchor calibrator's `clip_range` is not kept.

        Returns
        -------
        self
        """
        table = calibrator.table()
        if table.link != "logit":
            raise ModelError(TWO_CLASSES_ONLY)
        if len(table.categories) > self.max_categories:
            raise ModelError(
                f"the calibrator has {len(table.categories):,} categories, "
                f"but max_categories is {self.max_categories:,}"
            )
        categories = Categories(tuple(table.categories), self.max_categories)
        if isinstance(calibrator, StreamingCalibrator):
            self._begin(deepcopy(calibrator.histograms))
            self.histograms.categories = categories
        else:
            start = CalibrationTable(categories.levels, table.slopes, table.biases)
            self._begin(Histograms(categories, start, fitted=start))
        return self

    def table(self) -> CalibrationTable:
        """The fit of all events so far, in the form that scoring takes."""
        return self.histograms.table()

    def _begin(self, histograms: Histograms) -> None:
        self.histograms: Histograms = histograms
        self._guard = Guard()
        self._held: dict[int, list[Events]] = {}
        self._judged_by: CalibrationTable | None = None
        self._events_left = 0.0

    def _reference(self, arriving: int) -> CalibrationTable:
        """A recent fit. Fitting anew for each small batch would cost far more than learning it."""
        if self._judged_by is None or self._events_left <= 0:
            self._judged_by, clocks = self.table(), self.histograms.clocks
            remembered = np.minimum(clocks, self.half_life or math.inf).sum()
            least = _LEAST_EVENTS + _LEAST_EVENTS_EACH * len(clocks)
            self._events_left = max(_STALE_SHARE * float(remembered), least)
        self._events_left -= arriving
        return self._judged_by

    def _learn(self, events: Events, categories: Categories) -> Self:
        ticks = self.histograms.next_ticks(events.codes, categories)
        self.histograms.learn(events, categories, ticks, self.half_life)
        return self
