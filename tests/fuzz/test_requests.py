import pytest

from fuzz import feedback_requests, inference_requests, scoring_requests


@pytest.mark.parametrize(
    ("module", "accepted"),
    [
        (inference_requests, ["scored: raw contents", "scored: lists"]),
        (scoring_requests, ["scored: arrow", "scored: columns", "scored: float32_rows"]),
        (feedback_requests, ["learned", "corrected"]),
    ],
    ids=["inference", "scoring", "feedback"],
)
def test_a_request_is_refused_with_its_cause_or_agrees_with_the_plain_twin(module, accepted):
    with module.fuzzer() as fuzzer:
        outcomes = fuzzer.briefly(800)
    assert min(outcomes[outcome] for outcome in accepted) >= 5
    assert len(outcomes) >= 10
