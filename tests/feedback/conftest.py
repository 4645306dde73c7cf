import pytest

from calm_service import StreamingCalibrator
from calm_service.feedback.store import FeedbackStore
from tests.feedback_events import KEY, postgres  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres"])
def open_store(request, tmp_path):
    """Opens the same store again at each call, as another process would."""
    state = str(tmp_path / "state.sqlite")
    if request.param == "postgres":
        state = request.getfixturevalue("postgres").new_database()
    stores = []

    def opened(window=10_000, key=KEY, start=None, label_window=0):
        stores.append(FeedbackStore(state, window, label_window))
        stores[-1].attach(key, start or StreamingCalibrator(200, max_categories=4), "country")
        return stores[-1]

    yield opened
    for store in stores:
        store.close()
