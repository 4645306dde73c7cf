"""Files of each format version, kept as they were written. Never write one again."""

import json
import random
from pathlib import Path

import pytest

from calm_service import InputError, ModelError, load
from calm_service.generated.model_pb2 import ModelFile
from calm_service.storage import file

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


def spoil(message, rng):
    """Change, drop or repeat one value somewhere in the message."""
    field = rng.choice(message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    odd = {
        float: [0.0, -1.0, 1e308, -1e308, 5e-324, float("nan"), float("inf")],
        int: [0, 1, 2, 3, 64, 2**31 - 1],
        str: ["", "hr", "plan", "\x00"],
        bytes: [b"", b"\xff" * 8],
        bool: [False, True],
    }
    if rng.random() < 0.05:
        message.ClearField(field.name)
    elif type(value) in odd:
        setattr(message, field.name, rng.choice(odd[type(value)]))
    elif hasattr(value, "DESCRIPTOR"):
        spoil(value, rng)
    elif value and rng.random() < 0.8:
        at = rng.randrange(len(value))
        if field.message_type:
            spoil(value[at], rng)
        else:
            value[at] = rng.choice(odd[type(value[at])])
    elif value:
        value.pop() if rng.random() < 0.5 else value.append(value[0])


@pytest.mark.filterwarnings("ignore::calm_service.errors.InputWarning")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_spoiled_file_is_refused_or_scores_but_never_crashes(name, tmp_path, trials=300):
    rng, path, refused = random.Random(0), tmp_path / "spoiled.calm", 0
    original = file.unpack((FOLDER / f"{name}.calm").read_bytes())
    for _ in range(trials):
        message = ModelFile()
        message.CopyFrom(original)
        for _ in range(rng.randint(1, 4)):
            spoil(rng.choice([message, message.function, message.calibrator]), rng)
        path.write_bytes(file.pack(message))
        try:
            assert len(load(path).score_batch(EXPECTED[name]["X"], True, 1)) == 6
        except (ModelError, InputError):
            refused += 1
    assert 0 < refused < trials
