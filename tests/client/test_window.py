import pytest

from calm_service.client.window import Job, Window


@pytest.mark.parametrize(
    ("in_flight", "size", "full_at", "reopens_at"),
    [(16, 100, 16, 8), (1, 100, 1, 0), (16, 1 << 20, 8, 4), (16, 100 << 20, 3, 2)],
)
def test_a_window_fills_by_count_or_bytes_and_reopens_at_half(in_flight, size, full_at, reopens_at):
    window, job = Window(in_flight), Job([], 1, size)
    for _ in range(2):
        while not window.add(job):
            pass
        assert len(window.jobs) == full_at
        while not window.remove_oldest():
            pass
        assert len(window.jobs) == reopens_at
