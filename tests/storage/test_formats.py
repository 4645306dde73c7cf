"""Files of each format version, kept as they were written. Never write one again."""

import json
from pathlib import Path

import pytest

from calm_service import load

FOLDER = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_of_version_1_gives_the_scores_that_it_always_gave(name):
    expected = EXPECTED[name]
    scores = load(FOLDER / f"{name}.calm").score_batch(expected["X"])
    assert scores.digest == expected["digest"]
    assert scores.score.tolist() == expected["score"]
    assert scores.prediction.tolist() == expected["prediction"]
    if expected["probability"]:
        assert scores.probability.tolist() == expected["probability"]
