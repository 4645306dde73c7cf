"""A calibrator alone refuses rows of probabilities, and takes real logits."""

import numpy as np
import pytest

from calm_service import InputError
from tests.targets import probabilities_case


@pytest.mark.parametrize("classes", [2, 3, 4, 9])
def test_each_row_of_probabilities_is_named(classes):
    model, table, refused = probabilities_case(classes)
    assert [fault.row for fault in model.bad_rows(table)] == refused
    rows = [*range(refused[0])] * 100 + [refused[0]]
    with pytest.raises(InputError, match="probabilities, not logits") as caught:
        model.score_batch(table.take(rows))
    assert caught.value.row == len(rows) - 1


def test_they_are_listed_in_order_with_other_faults():
    rows = np.array([[np.nan, 0, 1], [0.7, 0.2, 0.1], [3, 2, 1], [0, np.nan, 1], [0.5, 0.5, 0]])
    faults = probabilities_case(3)[0].bad_rows(rows)
    found = [(fault.row, "probabilities" in fault.reason) for fault in faults]
    assert found == [(0, False), (1, True), (3, False), (4, True)]


@pytest.mark.parametrize("classes", [2, 3, 4, 5])
def test_real_logits_are_hardly_ever_refused(classes):
    model = probabilities_case(classes)[0]
    logits = np.random.default_rng(0).normal(size=(500_000, classes))
    assert len(model.bad_rows(logits)) <= 2
    if classes == 2:
        assert not model.bad_rows(logits.round(2))
