"""Files of each format version, kept as they were written. Never write one again."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from calm_service import Model, load

EXPECTED = {
    path.parent / f"{name}.calm": expected
    for path in sorted(Path(__file__).parent.glob("format_*/expected.json"))
    for name, expected in json.loads(path.read_text()).items()
}


@pytest.mark.parametrize("path", EXPECTED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_file_gives_the_scores_that_it_always_gave_also_once_saved_again(path):
    expected, first = EXPECTED[path], load(path)
    for model in (first, Model.from_bytes(first.to_bytes())):
        scores = model.score_batch(expected["X"], contributions=True)
        assert scores.digest == expected["digest"]
        assert scores.score.tolist() == expected["score"]
        assert scores.prediction.tolist() == expected["prediction"]
        if expected["probability"]:
            assert scores.probability.tolist() == expected["probability"]
        total = scores.contributions.sum(axis=1) + model.baseline
        assert_allclose(total + np.array(expected["X"].get("base", 0)), scores.score, atol=1e-12)
        if "contributions" in expected:
            assert_allclose(scores.contributions, expected["contributions"], atol=1e-12)
            assert list(model.reason_names) == expected["reason_names"]
            assert model.provenance.settings == expected["settings"]
