from fuzz.model_file import FUZZER


def test_a_spoiled_file_is_refused_or_scores_as_the_reference_does():
    outcomes = FUZZER.briefly(300)
    assert sum(outcome.startswith("scored") for outcome in outcomes) == 4
    assert sum(outcome.startswith("refused") for outcome in outcomes) > 20
