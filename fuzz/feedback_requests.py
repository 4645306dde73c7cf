"""Fuzzes `calm.v1.Calibration/Feedback`, from a request's bytes to what is learned."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from calm_service import CalmError
from calm_service.generated import feedback_pb2 as pb
from fuzz.cells import WORDS, rarely
from fuzz.driver import Fuzzer, cause, spoiled
from fuzz.local_worker import MODELS, Ask, local_worker

_SERVICE = "/calm.v1.Calibration"
_LEARNER = "segmented"
_ODD_NUMBERS = [-1, -0.0, 5e-324, 0.5, 2, 1e9, 1e10, 1e308, -1e308, math.inf, -math.inf, math.nan]


def generate(rng: random.Random) -> bytes:
    events = rng.choice([0, 1, 2, 9])

    def listed(usual: list, odd: list) -> list:
        drawn = rng.choices(usual, k=rarely(rng, events, [0, 1, 3]))
        return [rarely(rng, value, odd) for value in drawn]

    request = pb.FeedbackRequest(
        model=rarely(rng, _LEARNER, [*MODELS, *WORDS]),
        digest=rarely(rng, MODELS[_LEARNER].digest, WORDS),
        # From few enough ids that many are corrections.
        ids=listed([str(rng.randrange(2000)) for _ in range(20)], [*WORDS, "é" * 128, "é" * 129]),
        logits=listed([-3, -0.5, 0, 1.5, 40], _ODD_NUMBERS),
        labels=listed([0, 1], _ODD_NUMBERS),
        category=rng.choice([[], listed(["retail", " Business", "", "new"], WORDS)]),
        weights=rng.choice([[], listed([0, 1, 2.5], _ODD_NUMBERS)]),
    )
    data = request.SerializeToString()
    return spoiled(data, rng) if rng.random() < 0.1 else data


def _check(ask: Ask, data: bytes) -> str:
    before = _events(ask)
    try:
        receipt = pb.FeedbackResponse.FromString(ask(f"{_SERVICE}/Feedback", data))
    except CalmError as error:
        assert _events(ask) == before, "part of a refused batch was learned"
        return cause(error)
    request = pb.FeedbackRequest.FromString(data)
    assert len(request.ids) == len(request.logits) == len(request.labels)
    taken = receipt.learned + receipt.corrected + receipt.repeated
    assert len(request.ids) == taken + receipt.held + receipt.waiting
    assert all(0 <= label <= 1 for label in request.labels)
    assert all(0 <= weight < math.inf for weight in request.weights)
    assert not any(map(math.isnan, request.logits))
    (learned, held), (now_learned, now_held) = before, _events(ask)
    # A batch may also release events that were held.
    assert 0 <= now_learned - learned - receipt.learned <= held + receipt.held - now_held
    return "corrected" if receipt.corrected else "learned"


def _events(ask: Ask) -> tuple[int, int]:
    """How many are learned, and held. Whatever they were, each line must still be one."""
    asked = pb.CalibrationRequest(model=_LEARNER).SerializeToString()
    state = pb.CalibrationState.FromString(ask(f"{_SERVICE}/GetState", asked))
    for line in (state.overall, *state.categories):
        assert all(map(math.isfinite, (line.slope, line.bias, line.log_loss_after))), line
    return state.overall.events, sum(hold.events for hold in state.holds)


@contextmanager
def fuzzer() -> Iterator[Fuzzer]:
    with local_worker() as ask:
        yield Fuzzer(generate, partial(_check, ask))


if __name__ == "__main__":
    with fuzzer() as running:
        running.main()
