import pytest

from calm_service import Model, ModelError, load
from calm_service.format import file
from fuzz.model_file import FIXTURES, FUZZER, rows_for


def test_a_spoiled_file_is_refused_or_scores_as_the_reference_does():
    outcomes = FUZZER.briefly(300)
    assert sum(outcome.startswith("scored") for outcome in outcomes) == 4
    assert sum(outcome.startswith("refused") for outcome in outcomes) > 20


def test_damaged_training_statistics_are_refused_though_another_baseline_is_chosen():
    model = load(next(path for path in FIXTURES if path.stem == "counts"))
    message = file.unpack(model.with_baseline(rows_for(model)[1]).to_bytes())
    message.summary.background.outputs[0].features.pop()
    with pytest.raises(ModelError, match="statistics for contributions do not fit"):
        Model.from_bytes(file.pack(message))
