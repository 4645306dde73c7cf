from tests.capped import capped_python

# Each is one past its limit, and followed by what the refusal must say.
SCRIPT = """
import numpy as np
from calm_service import CalmError, CALMRegressor, Interval

X, y = np.random.default_rng(0).random((200, 2)), np.arange(200)
strips = [{1: Interval(low, low + 1)} for low in range(65)]
grid = {"numerical_features_grid_size": 10_001}
for rows, target, settings, message in [
    (X, y, {"curve_fitter_params": {"outer_bags": 1025}}, "1 to 1024"),
    (X, y, {"curve_fitter_params": {"max_bins": 65_537}}, "2 to 65536"),
    (X, y, {"selection": "r2_gain", "max_partition_depth": 7}, "0 to 6"),
    (X, y, {"partitioner_params": grid}, "2 to 10000"),
    (X, y, {"effect": "ale", "effect_params": {"nof_bins": 1001}}, "1 to 1000"),
    (X, y, {"random_state": 2**32}, "0 to 4294967295"),
    (X, y, {"partitions": {0: strips}}, "64 leaves"),
    (X, y + 1e140, {}, "below 1e+140"),
    (X + 1e140, y, {"selection": "r2_gain"}, "rescale it"),
    (np.zeros((2, 65_537)), y[:2], {}, "at most 65,536 features"),
]:
    try:
        CALMRegressor(**settings).fit(rows, target)
        print(message, "was not refused")
    except CalmError as error:
        print("refused" if message in str(error) else error)
"""


def test_whatever_is_just_past_a_limit_is_refused_quickly():
    result = capped_python(SCRIPT, cpu_seconds=30)
    assert result.stdout.splitlines() == ["refused"] * 10, result.stderr
