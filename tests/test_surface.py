"""A program that follows a release's manual keeps working. Everything else may change."""

import re

from tests import surface

ADVICE = """The public surface has changed. Keep what a release's manual shows, unless users gain by
the break and CHANGELOG.md gives the upgrade step. Keep nothing else for old programs' sake. Then
record the change with `python -m tests.surface`."""


def test_a_change_of_the_public_surface_is_made_on_purpose():
    lines, listed = surface.surface(), surface.listed()
    changes = [f"- {line}" for line in listed - lines] + [f"+ {line}" for line in lines - listed]
    assert not changes, "\n".join([ADVICE, *sorted(changes)])


def test_each_export_has_a_line_on_the_api_page():
    page = (surface.ROOT / "docs" / "api.md").read_text("utf-8")
    named = set(re.findall(r"`(?:\w+\.)*(\w+)[`(]", page))
    assert {path.rpartition(".")[2] for path in surface.exports()} <= named
