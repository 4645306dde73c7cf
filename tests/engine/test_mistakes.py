"""What a newcomer gives an estimator by mistake."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

from calm_service import CALMRegressor, InputError, ModelError
from tests.engine.generated import shops

FRAME, SALES = shops()


class NeedsTask:
    def __init__(self, task):
        self.task = task


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"curve_fitter": LinearRegression()}, "a name or a MaskedFitter"),
        ({"teacher": NeedsTask, "selection": "r2_gain"}, "NeedsTask cannot be made.*'task'"),
    ],
)
def test_a_part_of_the_wrong_kind_is_named(settings, cause):
    with pytest.raises(ModelError, match=cause):
        CALMRegressor(**settings).fit(FRAME, SALES)


def test_a_lazy_frame_is_named():
    with pytest.raises(InputError, match="collect it first"):
        CALMRegressor().fit(pl.from_pandas(FRAME).lazy(), SALES)


def test_levels_typed_in_another_case_give_the_same_model():
    typed = FRAME.assign(kind=np.where(FRAME.index % 9, FRAME["kind"], FRAME["kind"].str.upper()))
    digests = {CALMRegressor().fit(X, SALES).to_model().digest for X in (FRAME, typed)}
    assert len(digests) == 1
