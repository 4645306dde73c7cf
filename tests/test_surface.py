import re

import pytest

from tests import surface


@pytest.fixture(scope="module")
def lines():
    return surface.surface()


def test_nothing_that_was_released_has_gone_or_changed(lines):
    gone = "\n".join(sorted(surface.listed() - lines))
    assert not gone, f"These are promised to users, so put them back:\n{gone}"


def test_everything_public_is_listed(lines):
    new = "\n".join(sorted(lines - surface.listed()))
    assert not new, f"Hide these, or promise them with `python -m tests.surface`:\n{new}"


def test_each_export_has_a_line_on_the_api_page():
    page = (surface.ROOT / "docs" / "api.md").read_text("utf-8")
    named = set(re.findall(r"`(?:\w+\.)*(\w+)[`(]", page))
    assert {path.rpartition(".")[2] for path in surface.exports()} <= named
