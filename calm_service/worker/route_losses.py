"""The log losses of a route's versions, all on the same labelled decisions."""

import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa

from calm_service.decisions.layout import Origin
from calm_service.definition.arrays import Floats
from calm_service.errors import CalmError
from calm_service.feedback.store import Batch
from calm_service.worker.learning import Learning
from calm_service.worker.publishing import Publisher

_KNOWN_IDS = 1 << 17
_LEAST_PROBABILITY = 1e-15
# Labels that wait for the end of their window are summed over this many parts of it.
_PARTS = 1000
# Labels whose odds are further than this factor from every version's are missing much of a class.
_MOST_ODDS_RATIO = 10


@dataclass
class _Totals:
    """Sums are of the weight, the positives, each version's probability and each one's loss."""

    basis: object
    """What the sums hold good for."""
    sums: dict[float, Floats] = field(default_factory=dict)
    """By the time from which they count."""
    counted: dict[str, tuple[float, bytes]] = field(default_factory=dict)
    """What each of the latest ids has added, and to which sums. The oldest comes first."""

    def add(self, due: float, amounts: Floats) -> None:
        self.sums[due] = self.sums.get(due, 0.0) + amounts


class RouteLosses:
    """Sums since a route's versions last changed, or feedback was discarded or reset.

    Labels of one class would favour whichever version leans their way. So they count only once
    their window has ended, and no loss is given while feedback is held or a class is missing.
    Any thread may call these methods.
    """

    def __init__(self, publisher: Publisher, learning: Learning) -> None:
        self._publisher = publisher
        self._learning = learning
        self._totals: dict[str, _Totals] = {}
        self._lock = threading.Lock()

    def add(self, name: str, batch: Batch, inputs: pa.Table) -> bool:
        """Count each id's last label. Returns whether the model has versions to compare."""
        routed = self._routed(name)
        if not routed:
            return False
        # Decisions from before the route may lack an input of its versions.
        with suppress(CalmError):
            scores = [origin.model.score_batch(inputs).probability for origin in routed.values()]
            chances = np.clip(np.array(scores), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            labels, weights = np.asarray(batch.labels), np.asarray(batch.weights)
            losses = -(labels * np.log(chances) + (1 - labels) * np.log1p(-chances))
            amounts = np.vstack([np.ones(len(labels)), labels, chances, losses]) * weights
            basis, dues = self._basis(name, routed), self._dues(np.asarray(batch.decided_at))
            with self._lock:
                totals = self._totals_of(name, basis)
                for id, due, row in zip(batch.ids, dues.tolist(), amounts.T, strict=True):
                    if earlier := totals.counted.pop(id, None):
                        totals.add(earlier[0], -np.frombuffer(earlier[1]))
                    totals.counted[id] = due, row.tobytes()
                for due in np.unique(dues).tolist():
                    totals.add(due, amounts[:, dues == due].sum(axis=1))
                for id in list(islice(totals.counted, max(len(totals.counted) - _KNOWN_IDS, 0))):
                    del totals.counted[id]
        return True

    def means(self, name: str) -> tuple[float, dict[int, float]]:
        """The weight of the labels, and each version's mean loss."""
        routed = self._routed(name)
        ledgers = [a.ledger for a in self._learning.versions(name) if a.version in routed]
        if not routed or any(ledger.held for ledger in ledgers if ledger):
            return 0.0, {}
        try:
            basis = self._basis(name, routed)
        except CalmError:  # The store is down, which the log says already.
            return 0.0, {}
        with self._lock:
            totals, now = self._totals_of(name, basis), time.time()
            for due in [due for due in totals.sums if 0 < due <= now]:
                totals.add(0.0, totals.sums.pop(due))
            sums = totals.sums.get(0.0, np.zeros(2))
        (weight, positives), (expected, losses) = sums[:2].tolist(), np.split(sums[2:], 2)
        if not 1e-9 * weight < positives < (1 - 1e-9) * weight:
            return 0.0, {}
        ratios = positives * (weight - expected) / ((weight - positives) * expected)
        if np.abs(np.log(ratios)).min() > math.log(_MOST_ODDS_RATIO):
            return 0.0, {}
        return weight, dict(zip(routed, losses / weight, strict=True))

    def _dues(self, decided_at: Floats) -> Floats:
        if not (window := self._learning.store.label_window):
            return np.zeros(len(decided_at))
        dues: Floats = np.ceil((decided_at + window) * _PARTS / window) * window / _PARTS
        return dues

    def _routed(self, name: str) -> dict[int, Origin]:
        route = self._publisher.routes.in_force.get(name)
        origins = self._publisher.origins().get(name, {})
        routed = (
            {v: origins[v] for v in sorted(route.roles.values()) if v in origins} if route else {}
        )
        is_binary = all(origin.model.link == "logit" for origin in routed.values())
        return routed if len(routed) > 1 and is_binary else {}

    def _basis(self, name: str, routed: Mapping[int, Origin]) -> object:
        learners = [a for a in self._learning.versions(name) if a.version in routed and a.ledger]
        dropped = [self._learning.store.last_dropped(attached.key) for attached in learners]
        return [(origin.version, origin.checksum) for origin in routed.values()], dropped

    def _totals_of(self, name: str, basis: object) -> _Totals:
        if name not in self._totals or self._totals[name].basis != basis:
            self._totals[name] = _Totals(basis)
        return self._totals[name]
