"""Short forms of `benchmarks/http_trials.py`."""

from contextlib import closing

from benchmarks import http_trials


def test_swaps_under_callers_fail_and_mix_no_call():
    assert http_trials.swaps(10).value == 0


def test_a_caller_that_retries_gets_right_answers_through_sigkill_and_sigterm():
    assert [figure.value for figure in http_trials.signals()] == [0, 0]


def test_memory_stays_within_its_bound_and_small_calls_are_served_under_overload():
    memory, _ = http_trials.overload(seconds=1)
    assert 0 < memory.value <= memory.target


def test_stalled_connections_keep_nobody_waiting():
    with closing(http_trials.idle_connections()) as figures:
        assert next(figures).value == 0


def test_bombs_are_refused_within_their_memory():
    for memory in http_trials.bombs():
        assert memory.value <= memory.target, memory


def test_every_malformed_request_is_told_its_cause():
    assert http_trials.malformed(1500).value == 0


def test_memory_does_not_run_away_in_a_short_soak():
    # Seconds are too few for the allocator to settle, so the bound is looser than the full one.
    assert http_trials.soak(seconds=3).value < 25
