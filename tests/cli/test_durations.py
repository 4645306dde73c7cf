import pytest

from calm_service import CalmError
from calm_service.cli.durations import seconds


def test_a_number_and_its_unit_give_seconds():
    assert list(map(seconds, ["0", "90s", "1.5h", " 30 D", "2w"])) == [0, 90, 5400, 2592e3, 1209600]


@pytest.mark.parametrize("text", ["30", "-1d", "d", "1y", "99999d"])
def test_anything_else_is_refused(text):
    with pytest.raises(CalmError, match="such as 30d"):
        seconds(text)
