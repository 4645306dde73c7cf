"""Every line of a file is scored, rejected or left out, and is counted as that."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calm_service import InputError
from calm_service.files import text_lines

pytestmark = pytest.mark.usefixtures("any_blocks")
ROWS = "id,note,amount\n" + "".join(f"c{i},small,{i}\n" for i in range(1, 21))
AMOUNTS = list(range(1, 21))


@pytest.fixture
def scored(echo):
    def scored(text, **options):
        Path("in.csv").write_text(text)
        out, summary = echo("in.csv", **options)
        return out, summary.left_out

    return scored


@pytest.mark.parametrize(
    ("text", "amounts", "left_out"),
    [
        (ROWS + ",,\n" * 40 + "z,,5\n", [*AMOUNTS, *[None] * 40, 5], {}),
        (ROWS + ",,\n" * 40 + "\n", AMOUNTS, {"blank rows": 41}),
        ('amount\n1\n\n""\n3\n\n', [1, None, None, 3], {"blank rows": 1}),
        ("Sales\nby day\n\n" + ROWS, AMOUNTS, {"lines above the header": 2}),
        (ROWS + ROWS.upper(), AMOUNTS * 2, {"repeated headers": 1}),
        (ROWS + "Total,,210\n", AMOUNTS, {"rows of totals": 1}),
        (ROWS + ",,210\n", AMOUNTS, {"rows of totals": 1}),
        (ROWS + ",,300\n", [*AMOUNTS, 300], {}),
        (ROWS + "21,,210\n", [*AMOUNTS, 210], {}),
        (
            ROWS + ",Grand total:,$210.00\n" + ",,\n" * 40,
            AMOUNTS,
            {"rows of totals": 1, "blank rows": 40},
        ),
        (ROWS + "Sum,,210\nAverage,,10.5\n", AMOUNTS, {"rows of totals": 2}),
        (ROWS + "TRAILER,20,\n", AMOUNTS, {"rows of totals": 1}),
        (ROWS + "Total,oil,7\nTotal Wine,,8\n", [*AMOUNTS, 7, 8], {}),
        ("sex,amount\n" + "men,1\nwomen,2\nTotal,3\n" * 3, [1, 2, 3] * 3, {}),
    ],
)
def test_only_what_is_no_row_is_left_out_and_it_is_counted(scored, text, amounts, left_out):
    out, counts = scored(text)
    assert (out["score"], counts) == (amounts, left_out)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS + "Total,,300\n", "row 21: .* do not add up"),
        (ROWS + "Rows,19,\n", "row 21: .* do not add up"),
        (ROWS + "(20 rows)\n", "row 21: it has 1 cells"),
        (ROWS + "amount,note,id\n1,x,2\n", "row 21: a second header"),
        ("id,euros\na,1\nb,2\nid,amount\nc,3\n", "line 4, but rows of data stand above"),
        (ROWS + 'a,",1\nb,small,2\nc,12",3\n', "row 21: a quote is not closed"),
        (ROWS + 'a,"big,1\nc,12",3\n', "row 21: a quote is not closed"),
        (ROWS + 'a,"12" pipe,1\n', "row 21: a quote inside a quoted cell"),
    ],
)
def test_rows_that_cannot_be_told_apart_are_refused_with_the_row(scored, text, message):
    with pytest.raises(InputError, match=message):
        scored(text, keep=["id"])


def test_subtotals_are_left_out_or_refused_if_some_were_scored_already(scored):
    text = ROWS + "North Total,,210\n" + ROWS.partition("\n")[2] + "South Total,,210\nTotal,,420\n"
    if len(text) < text_lines.BLOCK_CHARACTERS:
        assert scored(text)[1] == {"rows of totals": 3}
    else:
        with pytest.raises(InputError, match="row 21: it is a subtotal"):
            scored(text)


@pytest.mark.parametrize(
    ("cell", "note"),
    [
        (r'"a \"big\" order"', 'a "big" order'),
        (r'"12\""', '12"'),
        (r'"\"a\", \\b"', r'"a", \b'),
        ('"C:\\"', "C:\\"),
        ('12" pipe', '12" pipe'),
        ('"one, 1\ntwo, 2"', "one, 1\ntwo, 2"),
    ],
)
def test_quotes_are_read_as_their_writer_meant(scored, cell, note):
    out, _ = scored(f"{ROWS}a,{cell},1\nb,x,2\n", keep=["note"])
    assert (out["note"][20:], out["score"][20:]) == ([note, "x"], [1, 2])


@pytest.mark.parametrize("said", [0, 3, 9])
def test_a_parquet_footer_that_miscounts_loses_no_row(echo, said):
    pq.write_table(pa.table({"amount": [1.5] * 7}), "in.parquet")
    data = Path("in.parquet").read_bytes()
    # In the footer, each count of 7 is these two bytes: the file's, the chunk's, the group's.
    parts = data.rsplit(b"\x16\x0e", 3)
    right, wrong = b"\x16\x0e", bytes([0x16, 2 * said])
    Path("in.parquet").write_bytes(parts[0] + wrong + right.join(parts[1:]))
    assert pq.read_metadata("in.parquet").num_rows == said
    assert echo("in.parquet")[0]["score"] == [1.5] * 7
    Path("in.parquet").write_bytes(right.join(parts[:3]) + wrong + parts[3])
    with pytest.raises(InputError, match=f"its footer counts {said} rows, and it has 7"):
        echo("in.parquet")


@pytest.mark.parametrize(("last", "scores"), [(60, [10, 20, 30]), (61, [10, 20, 30, 61])])
def test_a_row_labelled_all_is_a_total_only_if_it_adds_up(echo, last, scores):
    Path("in.csv").write_text(f"id,amount\na,10\nb,20\nc,30\nAll,{last}\n")
    assert echo("in.csv")[0]["score"] == scores
