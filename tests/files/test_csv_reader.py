import csv
import io
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from calm_service.files import text_lines
from calm_service.files.blocks import BLANK, Selection
from calm_service.files.options import TableOptions
from calm_service.files.sources import find_sources
from calm_service.files.table_input import TableInput

CELL = st.text("a1é", max_size=2) | st.text('a,;"\n\r\t', max_size=3)
ROW = st.lists(CELL, min_size=3, max_size=3) | st.lists(CELL, max_size=4)


@settings(max_examples=300)
@given(
    rows=st.lists(ROW, max_size=12),
    separator=st.sampled_from(",;"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    block=st.integers(12, 60),
)
def test_blocks_of_any_size_hold_the_rows_that_were_written(
    tmp_path_factory, rows, separator, end, block
):
    rows = [["1", "2", "3"], *rows]
    path = tmp_path_factory.getbasetemp() / "random.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        for row in [["x", "y", "z"], *rows]:
            line = io.StringIO()
            csv.writer(line, delimiter=separator).writerow(row)
            file.write(line.getvalue().removesuffix("\r\n") + end)
    (source,) = find_sources(path)
    with mock.patch.object(text_lines, "BLOCK_CHARACTERS", block):
        blocks = list(TableInput([source], TableOptions(), Selection(("z", "x"))).blocks(source))

    last = max(i for i, row in enumerate(rows) if "".join(row).strip(" \t"))
    filled = [row for row in rows[: last + 1] if "".join(row).strip(" \t") or len(row) == 3]
    expected = [{"z": r[2], "x": r[0]} if len(r) == 3 else {"z": None, "x": None} for r in filled]
    assert [row for b in blocks for row in b.cells.to_pylist()] == expected
    broken = [b.first_row + row for b in blocks for row in b.broken]
    assert broken == [i for i, row in enumerate(filled) if len(row) != 3]
    assert sum(b.left_out[BLANK] for b in blocks) == len(rows) - len(filled)
