import pytest

from calm_service.cli.table_flags import name_list


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (None, ()),
        ('a, "b, c",', ("a", "b, c")),
        (["a,b", "c"], ("a", "b", "c")),
        ("a\r\nb,c\n", ("a", "b", "c")),
    ],
)
def test_every_name_in_a_flag_counts(given, names):
    assert name_list(given) == names
