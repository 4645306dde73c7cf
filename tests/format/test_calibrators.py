import numpy as np
import pytest

from benchmarks.calibration_settings import World
from calm_service import AnchorCalibrator, CategoryCalibrator, ModelError, StreamingCalibrator
from calm_service.format.calibrators import from_message, to_message
from calm_service.generated import calibrator_pb2 as pb

Z, Y, CODES, _ = World(0, categories=2).draw(100)
KINDS = {
    "anchor": lambda: AnchorCalibrator("label_var", 0.9, 0.2, 0.4, 1.0, (0.1, 0.9), (0.5, 3.0)),
    "lines": CategoryCalibrator,
    "streaming": lambda: StreamingCalibrator(50, max_categories=7),
}


def stored(calibrator):
    return pb.Calibrator.FromString(to_message(calibrator).SerializeToString())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("levels", [["a", "7"], [3, -5], [0.5, 2], [True, False], [2**60, 1], None])
def test_a_stored_calibrator_gives_the_same_bits(kind, levels):
    category = levels and np.array(levels)[CODES]
    fit = KINDS[kind]().fit(Z, Y, category)
    restored = from_message(stored(fit))
    assert type(restored) is type(fit)
    np.testing.assert_array_equal(restored.transform(Z, category), fit.transform(Z, category))
    for calibrator in (fit, restored):
        getattr(calibrator, "partial_fit", calibrator.fit)(Z / 2, Y, category)
    assert stored(restored) == stored(fit)


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("lines", lambda m: m.ClearField("lines")),
        ("lines", lambda m: m.lines.slopes.append(1)),
        ("lines", lambda m: m.lines.biases.__setitem__(0, np.nan)),
        ("lines", lambda m: m.text_categories.append("a")),
        ("lines", lambda m: m.number_categories.__setitem__(0, m.number_categories[1])),
        ("anchor", lambda m: m.anchor.temperatures.pop()),
        ("anchor", lambda m: m.anchor.temperatures.__setitem__(0, 0)),
        ("anchor", lambda m: m.anchor.biases.__setitem__(2, np.inf)),
        ("anchor", lambda m: m.anchor.clip_range.pop()),
        ("anchor", lambda m: m.anchor.ClearField("gate")),
        ("streaming", lambda m: m.streaming.counts.pop()),
        ("streaming", lambda m: m.streaming.ClearField("histograms")),
        ("streaming", lambda m: setattr(m.streaming, "histograms", b"\xff" * 3 * 192 * 8)),
        ("streaming", lambda m: setattr(m.streaming, "max_categories", 1)),
        ("streaming", lambda m: setattr(m.streaming, "half_life", -1)),
    ],
)
def test_an_inconsistent_message_is_refused(kind, damage):
    message = stored(KINDS[kind]().fit(Z, Y, CODES))
    damage(message)
    with pytest.raises(ModelError):
        from_message(message)
