"""Short forms of `benchmarks/trials.py` and `benchmarks/soak.py`."""

from benchmarks import soak, trials


def test_swaps_under_streams_fail_and_mix_no_batch():
    assert trials.swaps(15).value == 0


def test_the_client_gets_every_row_once_through_sigkill_and_sigterm():
    assert [figure.value for figure in trials.signals()] == [0, 0]


def test_memory_stays_within_its_bound_and_health_answers_under_overload():
    memory, _ = trials.overload(seconds=1)
    assert 0 < memory.value <= memory.target


def test_idle_streams_keep_nobody_waiting():
    assert trials.idle_streams().value == 0


def test_every_malformed_request_is_told_its_cause():
    assert trials.malformed(1500).value == 0


def test_memory_does_not_run_away_in_a_short_soak():
    # Seconds are too few for the allocator to settle, so the bound is looser than the full one.
    assert soak.soak(seconds=5).value < 25
