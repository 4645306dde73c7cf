"""Deciding which feedback a calibrator learns, and which is held.

The guard keeps only evidence. Whoever calls it keeps the held events, under their holds' numbers.
Each batch meets two tests, both against the probabilities that are being served.

- *Runs.* Batches of one class add up to a run, which is held once chance cannot explain it. Runs
  of the two classes that explain each other are released together, so positives and negatives may
  come in separate batches.
- *Watches.* For each category, and for all together, a CUSUM test weighs the suspect explanations
  against the honest ones. After an alarm, a sequential probability ratio test decides on each
  further stretch of events, until one is honest.

A hold that has ended is *closed*. It is still released if the traffic after it shows that it was
chance. Otherwise it is left to an operator.
"""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration import evidence as ev
from calm_service.calibration.dependence import Dependence
from calm_service.calibration.events import Events
from calm_service.calibration.evidence import IMPLAUSIBLE, Evidence, no_evidence
from calm_service.calibration.holds import ALL, LEARN, Hold, Kind
from calm_service.definition.arrays import Floats

# In nats. From the first, a watch keeps its categories unsettled. The second is past what chance
# gives in any number of events that a model will see.
_DOUBTFUL = 4
_BEYOND_CHANCE = 25
# A closed hold is on probation until this many times its events have been learned after it.
_PROBATION = 3
# While a hold is on probation, a batch of this size is held as soon as it is doubtful.
_TELLING_BATCH = 10
# Two rounds of separate batches agree if their odds, or their sizes, are within this factor.
_AGREEING_FACTOR = 2
# Corrections may make this share of the learned labels less likely, and this many in any case.
_CORRECTED_SHARE = 0.05
_FREE_CORRECTIONS = 20
# These bound the guard's size, since the feedback store writes it with each batch.
_MOST_WATCHES = 128
_MOST_CLOSED = 32


class Verdict(NamedTuple):
    """What is to be done with a batch, and with the events that were held before it."""

    holds: NDArray[np.int64]
    """For each event, its hold's number or `LEARN`."""
    moves: dict[int, int]
    """From the number of an earlier hold to that of the one it joins, or to `LEARN`."""


@dataclass(eq=False)
class Alarm:
    """The events that a watch has found suspect, and those on which it has yet to decide."""

    suspect: Hold
    trial: Hold


@dataclass(eq=False)
class Guard:
    """The state of the tests for one calibrator. Dictionaries are by category code, or `ALL`."""

    runs: list[Hold] = field(default_factory=list)
    """The latest runs, of alternate classes, that nothing has explained yet."""
    watches: dict[int, Evidence] = field(default_factory=dict)
    alarms: dict[int, Alarm] = field(default_factory=dict)
    closed: list[Hold] = field(default_factory=list)
    dependence: Dependence = field(default_factory=Dependence)
    corrected: float = 0.0
    """The weight of recent corrections to less likely labels. It drains as new events come."""
    last_number: int = LEARN
    _moves: dict[int, int] = field(default_factory=dict, init=False)

    def holds(self) -> list[Hold]:
        """Those that have any events, the oldest first."""
        alarmed = [hold for a in self.alarms.values() for hold in (a.suspect, a.trial)]
        holds = [hold for hold in (*self.closed, *self.runs, *alarmed) if hold.events]
        return sorted(holds, key=lambda hold: hold.number)

    def judge(self, events: Events, served: Floats) -> Verdict:
        """Decide on one or more new events, whose served log-odds are `served`."""
        self._moves = {}
        codes, groups = _distinct(events.codes)
        rows = ev.evidence_by_group(groups, events, served)
        total = rows.sum(axis=0)
        numbers = np.full(len(codes), LEARN, np.int64)
        if total[ev.WEIGHT] > 0:
            if (run := self._follow_run(total)) is not None:
                numbers[:] = run.number
            else:
                self._watch_batch(codes, rows, numbers)
            self._review(codes[numbers == LEARN], rows[numbers == LEARN])
        self.corrected = max(self.corrected - _CORRECTED_SHARE * float(total[ev.WEIGHT]), 0)
        for number in self._moves.keys() & set(numbers.tolist()):
            numbers[numbers == number] = self._destination(number)
        if not numbers.any():
            self.dependence.observe(events.labels, served)
        return Verdict(numbers[groups], {old: self._destination(old) for old in self._moves})

    def judge_corrections(
        self, old: Events, new: Events, served: Floats, kept: Floats, learned: float
    ) -> int:
        """The hold for corrections to learned events, or `LEARN`.

        A chargeback always makes its label less likely, so only their number tells against them.
        `kept` is the share of each event that the calibrator remembers, and `learned` the weight
        of all that it does.
        """
        worse = float((kept * new.weights)[(new.labels - old.labels) * served < 0].sum())
        free = _FREE_CORRECTIONS * float(old.weights.mean())
        if not worse or self.corrected + worse <= max(_CORRECTED_SHARE * learned, free):
            self.corrected += worse
            return LEARN
        hold = next((hold for hold in self.closed if hold.kind == "corrections"), None)
        if hold is None:
            self.closed.append(hold := self._new_hold("corrections"))
        hold.held = hold.held + ev.evidence_of(new, served)
        return hold.number

    def withdraw(self, number: int, events: Events, served: Floats) -> None:
        """Take some events out of their hold, as when their labels are corrected."""
        for hold in self.holds():
            if hold.number == number:
                hold.held = hold.held - ev.evidence_of(events, served)
                if not hold.events:
                    self.remove([number])

    def remove(self, numbers: Iterable[int]) -> None:
        """Forget holds whose events have been accepted or discarded."""
        gone = set(numbers)
        self.closed = [hold for hold in self.closed if hold.number not in gone]
        for run in self.runs:
            if run.number in gone:
                run.held = no_evidence()
        for code, alarm in list(self.alarms.items()):
            if gone & {alarm.suspect.number, alarm.trial.number}:
                del self.alarms[code]
                rest = (hold for hold in (alarm.suspect, alarm.trial) if hold.number not in gone)
                self.closed.extend(hold for hold in rest if hold.events)

    def accept(self, numbers: Iterable[int]) -> None:
        """Forget holds that an operator vouches for, and the doubts that led up to them."""
        self.remove(numbers)
        self.runs = [run for run in self.runs if run.events]
        self.watches.clear()

    def unsettled(self, earlier: Iterable[int], codes: NDArray[np.uint32]) -> list[int]:
        """The categories whose latest events have yet to be borne out.

        They are among those that were so `earlier`, and the `codes` of the events to be learned.
        """
        doubts = set(self.alarms)
        if self.watches:
            is_doubtful = self._suspicion(np.array(list(self.watches.values()))) > _DOUBTFUL
            doubts.update(np.array(list(self.watches))[is_doubtful].tolist())
        # Where neighbouring labels agree, a run is news of the present and is followed.
        is_general = ALL in doubts or (self.runs and self.dependence.inflation == 1)
        if not (is_general or doubts):
            return []
        touched = {*earlier, *np.flatnonzero(np.bincount(codes)).tolist()}
        return sorted(touched if is_general else touched & doubts)

    def _follow_run(self, batch: Evidence) -> Hold | None:
        """Add a batch to the runs, and give the hold that takes it, if one does."""
        label = ev.only_label(batch)
        if label is None:
            self._end_runs(len(self.runs), explained=False)
            return None
        if not self.runs or ev.only_label(self.runs[-1].evidence) != label:
            self.runs.append(self._new_hold("run"))
        run = self.runs[-1]
        is_held = bool(run.events) or self._surprise(run.evidence + batch) > IMPLAUSIBLE
        if is_held:
            run.since = run.since if run.events else time.time()
            run.held = run.held + batch
        else:
            run.lead = run.lead + batch
        self._pair_runs()
        return run if is_held else None

    def _pair_runs(self) -> None:
        for first in reversed(range(len(self.runs) - 1)):
            if self._is_as_served(_total(self.runs[first:])):
                # A run that is not much longer than the next of its class had no head start.
                while first and _is_usual(self.runs[first - 1], self.runs[first + 1]):
                    first -= 1
                self._end_runs(first, explained=False)
                self._end_runs(len(self.runs), explained=True)
                return
        if len(self.runs) > 4:
            # Two whole rounds that agree with each other are a real shift. The first run of all
            # may have had a head start, as when positives are reported sooner.
            rounds = _total(self.runs[:2]), _total(self.runs[2:4])
            agree = abs(_log_odds(rounds[0]) - _log_odds(rounds[1])) < math.log(_AGREEING_FACTOR)
            is_shift = agree and self._suspicion(rounds[0] + rounds[1]) <= 0
            self._end_runs(4 if is_shift else 1, explained=bool(is_shift))
            if is_shift and not self.runs[0].events:
                self.runs.clear()

    def _end_runs(self, count: int, *, explained: bool) -> None:
        ended, self.runs = self.runs[:count], self.runs[count:]
        for run in ended:
            if run.events and explained:
                self._moves[run.number] = LEARN
                # The watches have seen only the other class.
                self.watches.clear()
            elif run.events:
                self._close(run)

    def _watch_batch(
        self, codes: NDArray[np.int64], rows: Evidence, numbers: NDArray[np.int64]
    ) -> None:
        """Set `numbers` for the categories that a watch holds."""
        # One bad category must not hold the others, nor a bad batch make a hold of each category.
        is_widespread = 2 * np.count_nonzero(self._suspicion(rows) > 0) > len(codes) > 1
        if is_widespread or ALL in self.alarms:
            numbers[:] = self._watch(ALL, rows.sum(axis=0))
            if not numbers.any():
                self._watch_categories(codes, rows, numbers)
            return
        self._watch_categories(codes, rows, numbers)
        if not numbers.all():
            numbers[numbers == LEARN] = self._watch(ALL, rows[numbers == LEARN].sum(axis=0))

    def _watch_categories(
        self, codes: NDArray[np.int64], rows: Evidence, numbers: NDArray[np.int64]
    ) -> None:
        """Do as `_watch` for each category, but call it only where a hold is possible."""
        sums, listed = rows.copy(), codes.tolist()
        watched = [place for place, code in enumerate(listed) if code in self.watches]
        if watched:
            sums[watched] += [self.watches[listed[place]] for place in watched]
        for place, suspicion in enumerate(self._suspicion(sums).tolist()):
            code = listed[place]
            if suspicion > _DOUBTFUL or code in self.alarms:
                numbers[place] = self._watch(code, rows[place])
            elif suspicion > 0:
                self.watches[code] = sums[place].copy()
            else:
                self.watches.pop(code, None)
        if len(self.watches) > _MOST_WATCHES:
            entries = list(self.watches.items())
            order = self._suspicion(np.array([evidence for _, evidence in entries])).argsort()
            self.watches = dict(entries[place] for place in order[-_MOST_WATCHES:])

    def _watch(self, code: int, batch: Evidence) -> int:
        if code in self.alarms:
            return self._try(self.alarms[code], batch)
        lead = self.watches.pop(code, no_evidence())
        suspicion = self._suspicion(lead + batch)
        is_wary = batch[ev.EVENTS] >= _TELLING_BATCH and self._on_probation("mixed", code)
        if suspicion <= (_DOUBTFUL if is_wary else IMPLAUSIBLE):
            if suspicion > 0:
                self.watches[code] = lead + batch
            return LEARN
        suspect = self._new_hold("mixed", code)
        suspect.lead, suspect.held = lead, batch
        self.alarms[code] = Alarm(suspect, self._new_hold("mixed", code))
        return suspect.number

    def _try(self, alarm: Alarm, batch: Evidence) -> int:
        suspect, trial = alarm.suspect, alarm.trial
        trial.held = trial.held + batch
        suspicion = self._suspicion(trial.held)
        if suspicion < -IMPLAUSIBLE / 2:
            del self.alarms[trial.code]
            self._moves[trial.number] = LEARN
            self._close(suspect)
        elif suspicion > IMPLAUSIBLE:
            self._merge(trial, suspect)
            alarm.trial = self._new_hold("mixed", trial.code)
            if self._is_as_served(suspect.evidence):
                del self.alarms[trial.code]
                self._moves[suspect.number] = LEARN
        return trial.number

    def _review(self, codes: NDArray[np.int64], learned: Evidence) -> None:
        """Release the closed holds that other events explain. `learned` has a row for each code."""
        for hold in [hold for hold in self.closed if hold.kind != "corrections"]:
            rows = learned if hold.code == ALL else learned[codes == hold.code]
            hold.context = hold.context + rows.sum(axis=0)
            is_over = hold.context[ev.EVENTS] >= _PROBATION * hold.events and not self.runs
            if is_over and self._surprise(hold.evidence, hold.context) < _BEYOND_CHANCE:
                self.closed.remove(hold)
                self._moves[hold.number] = LEARN
        earlier = [hold for hold in self.closed if hold.kind == "run"]
        if earlier and self._is_as_served(_total(earlier + self.runs)):
            self.closed = [hold for hold in self.closed if hold.kind != "run"]
            self.runs = earlier + self.runs
            self._end_runs(len(self.runs), explained=True)

    def _close(self, hold: Hold) -> None:
        """Holds that follow each other closely are one episode, and are judged as one."""
        earlier = self._on_probation(hold.kind, hold.code)
        if earlier is None and len(self.closed) >= _MOST_CLOSED:
            earlier = next((other for other in self.closed if other.kind == hold.kind), None)
        if earlier is None:
            self.closed.append(hold)
        else:
            self._merge(hold, earlier)

    def _on_probation(self, kind: Kind, code: int) -> Hold | None:
        alike = (hold for hold in self.closed if (hold.kind, hold.code) == (kind, code))
        return next((h for h in alike if h.context[ev.EVENTS] < _PROBATION * h.events), None)

    def _merge(self, hold: Hold, into: Hold) -> None:
        into.held, into.lead = into.held + hold.held, into.lead + hold.lead
        into.code = into.code if into.code == hold.code else ALL
        self._moves[hold.number] = into.number

    def _new_hold(self, kind: Kind, code: int = ALL) -> Hold:
        self.last_number += 1
        return Hold(self.last_number, kind, code)

    def _destination(self, number: int) -> int:
        while number in self._moves:
            number = self._moves[number]
        return number

    def _is_as_served(self, evidence: Evidence) -> bool:
        return ev.is_as_served(evidence / self.dependence.inflation)

    def _suspicion(self, evidence: Evidence) -> Floats:
        return ev.suspicion(evidence / self.dependence.inflation)

    def _surprise(self, evidence: Evidence, context: Evidence | None = None) -> float:
        return ev.surprise(evidence / self.dependence.inflation, context)


def _distinct(codes: NDArray[np.uint32]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """The codes that occur, and each event's place among them, without a sort."""
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[codes]


def _total(holds: list[Hold]) -> Evidence:
    return sum((hold.evidence for hold in holds), no_evidence())


def _is_usual(run: Hold, later: Hold) -> bool:
    return bool(run.evidence[ev.WEIGHT] <= _AGREEING_FACTOR * later.evidence[ev.WEIGHT])


def _log_odds(evidence: Evidence) -> float:
    """Of a run of each class together."""
    positives = float(evidence[ev.POSITIVES])
    return math.log(max(positives, 1e-300) / max(evidence[ev.WEIGHT] - positives, 1e-300))
