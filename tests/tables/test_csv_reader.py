import csv
import io
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from calm_service.tables import text_lines
from calm_service.tables.blocks import Selection
from calm_service.tables.files import read_blocks
from calm_service.tables.options import TableOptions
from calm_service.tables.sources import find_sources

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
        blocks = list(read_blocks(source, TableOptions(), Selection(("z", "x"))))

    filled = [row for row in rows if "".join(row).strip(" \t")]
    expected = [{"z": r[2], "x": r[0]} if len(r) == 3 else {"z": None, "x": None} for r in filled]
    assert [row for b in blocks for row in b.cells.to_pylist()] == expected
    broken = [b.first_row + row for b in blocks for row in b.broken]
    assert broken == [i for i, row in enumerate(filled) if len(row) != 3]
    assert sum(b.blank_rows for b in blocks) == len(rows) - len(filled)
