from fuzz.band_tables import FUZZER


def test_a_spoiled_table_is_refused_or_read_as_it_is_written():
    outcomes = FUZZER.briefly(120)
    assert sum(outcome.startswith("imported") for outcome in outcomes) == 3
    assert sum(outcome.startswith("refused") for outcome in outcomes) > 15
