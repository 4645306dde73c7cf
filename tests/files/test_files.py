import gzip
import json
import pickle
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calm_service import Feature, InputError
from calm_service.files import text_lines
from calm_service.files.options import TableOptions
from calm_service.files.reading import naming_file, read_row, read_table
from calm_service.files.sources import find_sources
from tests.capped import capped_python

SCHEMA = (Feature("temp"), Feature("count"), Feature("plan", ("007", "basic, old")))
CLEAN = 'id,temp,count,plan\n01,0.25,1200,007\n02,-1.5,3,"basic, old"\n03,,7,007\n'
EXPECTED = {"temp": [0.25, -1.5, None], "count": [1200, 3, 7], "plan": ["007", "basic, old", "007"]}
SEMICOLONS = "id;temp;count;plan\n01;0,25;1200;007\n02;-1,5;3;basic, old\n03;;7;007\n"
HEADER, BODY = CLEAN.split("\n", 1)

pytestmark = pytest.mark.filterwarnings("ignore:.* left out")

SAVED = {
    "clean": CLEAN,
    "spaces between thousands": SEMICOLONS.replace("1200", "1\u00a0200"),
    "a second header": CLEAN.replace("\n02", "\n\ufeff" + HEADER.upper() + "\n02"),
    "a row of totals": CLEAN + "Total,-1.25,1210,\n",
    "a byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "decimal commas": SEMICOLONS,
    "semicolons and points": SEMICOLONS.replace("0,", "0.").replace("1,", "1."),
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "blank rows": CLEAN.replace("\n02", "\n\n   \n,\n02") + ",,,\n\n",
    "only a row of separators": CLEAN + ",,,\n",
    "a title": "Rides, by hour\n\n" + CLEAN,
    "a padded title": "Rides,,,\n,,,\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "padded names in another case": "ID , Temp ,COUNT, plan \n" + BODY,
    "spaces after commas": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "a separator ending each line": CLEAN.replace("\n", ",\n"),
    "a separator ending each row": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "a separator ending the header": HEADER + ",\n" + BODY,
    "a cell of two lines": CLEAN.replace("02,", '"0\n2",'),
}


@pytest.fixture
def read(tmp_path):
    def read(content, schema=SCHEMA, name="rides.csv", how=None, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, TableOptions(**options), schema, **(how or {})).to_pydict()

    return read


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(read, form):
    assert read(SAVED[form]) == EXPECTED
    assert read(SAVED[form], None, how={"extra": list(EXPECTED), "drop": ["id"]}) == EXPECTED


@pytest.mark.parametrize("form", ["clean", "decimal commas", "a title", "a padded title", "tabs"])
def test_the_header_is_found_with_no_names_to_look_for(read, form):
    assert read(SAVED[form], None) == {"id": ["01", "02", "03"], **EXPECTED}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (BODY, {"names": HEADER.split(",")}),
        ("A title\n" + BODY, {"names": HEADER.split(",")}),
        ("a,b,c,d\n" + BODY, {"names": HEADER.split(","), "skip": 1}),
        (SEMICOLONS.replace(";", ":"), {"separator": ":"}),
        (SEMICOLONS.replace("1200", "1.200"), {"thousands": "."}),
        (CLEAN.replace("1200", '"1,200"'), {"thousands": ","}),
        (CLEAN.replace("0.25", '"0,25"').replace("-1.5", '"-1,5"'), {"decimal": ","}),
    ],
)
def test_a_flag_settles_what_the_file_does_not(read, content, options):
    with pytest.raises(InputError):
        read(content)
    assert read(content, **options) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-1.5", "warm"), 'rides.csv, row 2: "temp" needs a number, but is "warm"'),
        (SEMICOLONS.replace("1200", "1.200"), 'row 1: "count" .* "1.200"; --decimal and --thou'),
        (CLEAN.replace("1200", '"1,200"'), 'row 1: "count" .* "1,200"; --decimal and --thou'),
        ("temp;count;plan\n1;5;x\n1;2.143;x\n", 'row 2: "count" is "2.143", .* two ways: give --d'),
        (CLEAN.replace("1200", "1,200"), "row 1: it has 5 cells, not 4"),
        (CLEAN + "04,1\n", "row 4: it has 2 cells, not 4"),
        (CLEAN.replace("1200,007", '1200,"007'), "row 1: a quote is not closed"),
        (CLEAN.replace("7,007", '7,"007'), "row 3: a quote is not closed"),
        (CLEAN.replace("temp", "heat"), 'rides.csv: there is no column "temp"'),
        (CLEAN.replace("id", "temp"), '"temp" could be any of'),
        (SEMICOLONS.replace(";", ":").replace(",", "."), "--separator"),
        (CLEAN.replace("old", "ältlich").encode("latin-1"), "--encoding"),
        (BODY, "--names"),
        ("\n\n", "rides.csv: the file is empty"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_types_are_inferred_for_fitting_and_identifiers_stay_text(read):
    text = (
        "id,long,n,x,flag,country\n"
        "007,12345678901234567890,1,1.5,TRUE, NA\n"
        "12,1,?,2,false,DE\n"
        "13,2,3.0,NaN,,\n"
    )
    columns = read(text, None)
    assert columns == {
        "id": ["007", "12", "13"],
        "long": ["12345678901234567890", "1", "2"],
        "n": [1, None, 3],
        "x": [1.5, 2.0, None],
        "flag": [True, False, None],
        "country": ["NA", "DE", None],
    }
    assert type(columns["n"][0]) is int


def test_an_accent_gives_one_level_however_it_is_encoded(read):
    cities = read("city,n\nOrle\u0301ans,1\nOrl\u00e9ans,2\n,3\n", None)["city"]
    assert cities == ["Orl\u00e9ans", "Orl\u00e9ans", None]


def test_one_stray_cell_does_not_turn_a_measurement_into_a_category(read):
    text = "x,y\n1,a\n2,b\n3+,c\n"
    with pytest.raises(InputError, match=r'row 3: "x" needs a number, but is "3\+"'):
        read(text, None)
    assert read(text, None, how={"categorical": ["x"]})["x"] == ["1", "2", "3+"]
    assert read(text, None, how={"drop": ["X"]}) == {"y": ["a", "b", "c"]}


def test_a_file_with_no_header_can_have_its_columns_numbered(read):
    assert read(" 1  2.5\n3 4 \n", None, no_header=True, separator="space") == {
        "column1": [1, 3],
        "column2": [2.5, 4],
    }


def test_a_value_that_spells_the_wanted_name_is_not_taken_for_the_header(read):
    with pytest.raises(InputError, match='there is no column "y"'):
        read("plan,left\nbasic,n\nplus,y\nbasic,n\n", None, how={"extra": ["y"]})


def test_a_header_alone_is_a_table_of_no_rows(read):
    assert read(HEADER) == {"temp": [], "count": [], "plan": []}


def test_a_row_of_the_limits_length_is_read(read):
    end = ",1,2,007\n"
    assert read(CLEAN + "x" * (text_lines.ROW_LIMIT - len(end)) + end)["count"] == [1200, 3, 7, 2]


@pytest.mark.parametrize(
    ("name", "before", "start", "filler", "end"),
    [
        ("line.csv.gz", CLEAN, "", "x", ",1,2,007\n"),
        ("lines.csv.gz", CLEAN, '"', "x" * 99 + "\n", '",1,2,007\n'),
        ("line.jsonl.gz", '{"id": "a"}\n', '{"id": "', "x", '"}\n'),
    ],
    ids=["a line", "a cell of many lines", "JSON"],
)
def test_a_row_just_past_the_limit_is_refused_cheaply(tmp_path, name, before, start, filler, end):
    room = text_lines.ROW_LIMIT + 1 - len(start + end)
    row = start + (filler * (room // len(filler) + 1))[:room] + end
    (tmp_path / name).write_bytes(gzip.compress((before + row).encode(), 1))
    snippet = """
        import sys
        from calm_service.files.reading import TableOptions, read_table
        read_table(sys.argv[1], TableOptions())
    """
    done = capped_python(snippet, tmp_path / name, megabytes=400)
    assert "a row is longer than the limit of 16,777,216 characters" in done.stderr


def test_the_header_is_looked_for_in_the_first_hundred_lines(read):
    assert read("A title\n" * 99 + CLEAN) == EXPECTED
    with pytest.raises(InputError, match="--skip"):
        read("A title\n" * 100 + CLEAN)
    assert read("A title\n" * 100 + CLEAN, skip=100) == EXPECTED


def test_a_json_key_may_first_appear_in_any_block(read, monkeypatch):
    monkeypatch.setattr(text_lines, "BLOCK_CHARACTERS", 1)
    text = '{"temp": 1, "count": 2}\n' * 2 + '{"plan": "007"}'
    for schema in (SCHEMA, None):
        assert read(text, schema, name="r.jsonl")["plan"] == [None, None, "007"]


def test_sixteen_digits_are_a_number_and_seventeen_an_identifier(read):
    assert read(f"a,b\n{10**15},{10**16}\n", None) == {"a": [10**15], "b": [str(10**16)]}


def _bytes_of(write):
    sink = pa.BufferOutputStream()
    write(sink, pa.table({"other": [[1], [2], []], **EXPECTED}))
    return sink.getvalue().to_pybytes()


def _ipc(new):
    def write(sink, table):
        with new(sink, table.schema) as writer:
            writer.write_table(table, max_chunksize=2)

    return write


FORMATS = {
    "rides.CSV.gz": gzip.compress(CLEAN.encode()),
    "rides.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "rides.parquet": _bytes_of(lambda sink, table: pq.write_table(table, sink)),
    "rides.arrow": _bytes_of(_ipc(pa.ipc.new_file)),
    "rides.arrows": _bytes_of(_ipc(pa.ipc.new_stream)),
    "rides.jsonl": "\n".join(map(json.dumps, pa.table(EXPECTED).to_pylist())).encode(),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_table_and_is_refused_when_cut_short(read, name):
    assert read(FORMATS[name], name=name) == EXPECTED
    with pytest.raises(InputError, match=name):
        read(FORMATS[name][:-12], name=name)


def test_json_values_may_change_type_and_keys_may_be_left_out(read, monkeypatch):
    monkeypatch.setattr(text_lines, "BLOCK_CHARACTERS", 1)
    lines = [
        '{"temp": 1, "count": "2", "plan": "2024-01-01"}',
        '{"temp": 3, "plan": "2024-01-02", "new": {}}',
        "",
        '{"temp": 1.5, "count": 4, "plan": 7}',
    ]
    assert read("\n".join(lines), name="r.jsonl") == {
        "temp": [1, 3, 1.5],
        "count": [2, None, 4],
        "plan": ["2024-01-01", "2024-01-02", "7"],
    }


@pytest.mark.parametrize("key", ["Temp", " temp "])
def test_a_json_key_may_change_its_spelling_on_a_later_line(read, monkeypatch, key):
    monkeypatch.setattr(text_lines, "BLOCK_CHARACTERS", 1)
    lines = ['{"temp": 1, "count": 2, "plan": "a"}', f'{{"{key}": 3, "count": 4, "plan": "b"}}']
    assert read("\n".join(lines), name="r.jsonl")["temp"] == [1, 3]


@pytest.mark.parametrize("block", [1, 1000])
def test_json_is_typed_for_fitting_as_csv_is(read, monkeypatch, block):
    monkeypatch.setattr(text_lines, "BLOCK_CHARACTERS", block)
    rows = [[0.1 + 0.2, "4", " a", True], ["NA", "5", "a", None], [1e22, 6, "007", False]]
    text = "\n".join(json.dumps(dict(zip("xnsb", row, strict=True))) for row in rows)
    assert read(text, None, name="r.jsonl") == {
        "x": [0.1 + 0.2, None, 1e22],
        "n": [4, 5, 6],
        "s": ["a", "a", "007"],
        "b": [True, None, False],
    }


def test_a_parquet_page_that_fails_its_checksum_is_refused(read):
    plain = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    data = _bytes_of(lambda sink, table: pq.write_table(table, sink, **plain))
    damaged = data.replace(struct.pack("<dd", 0.25, -1.5), struct.pack("<dd", 0.75, -1.5))
    assert read(data, name="r.parquet") == EXPECTED
    with pytest.raises(InputError, match="checksum"):
        read(damaged, name="r.parquet")


def test_the_index_that_pandas_saves_is_no_column(read):
    shuffled = pa.table(EXPECTED).to_pandas().set_axis([7, 2, 5])
    assert read(shuffled.to_parquet(), None, name="r.parquet") == EXPECTED


def test_a_partitions_number_keeps_its_point_beside_decimal_commas(tmp_path):
    (tmp_path / "temp=0.5").mkdir()
    (tmp_path / "temp=0.5/0.csv").write_text("count;plan\n1,5;007\n")
    table = read_table(tmp_path, TableOptions(), SCHEMA)
    assert table.to_pylist() == [{"temp": 0.5, "count": 1.5, "plan": "007"}]


def test_rows_are_not_lost_where_folders_give_every_column(tmp_path):
    (tmp_path / "temp=1").mkdir()
    (tmp_path / "temp=1/0.csv").write_text("id,n\na,1\n\nb,2\n")
    with pytest.raises(InputError, match="its folders give every column"):
        read_table(tmp_path, TableOptions(), SCHEMA[:1])


def test_partitions_are_read_as_pyarrow_writes_them(tmp_path):
    table = pa.table({"n": range(6), "_key": ["a/b", "x=y", "50% +", "é ?", "NA", None]})
    pq.write_to_dataset(table, tmp_path, ["_key"])
    assert read_table(tmp_path, TableOptions()).sort_by("n").to_pydict() == table.to_pydict()


def test_hidden_and_unfinished_files_are_passed_over(tmp_path):
    for name in ["a.csv", ".day=1.calm-partial/0.csv", "_temporary/0.csv", "b.csv._COPYING_"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [source.relative for source in find_sources(tmp_path)] == ["a.csv"]


def test_a_question_mark_in_a_uri_is_not_taken_for_the_whole_folder(tmp_path):
    for name in ("a.csv", "bb.csv"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="write %3F"):
        find_sources(f"{tmp_path.as_uri()}/?.csv")
    assert [s.relative for s in find_sources(f"{tmp_path.as_uri()}/%3F.csv")] == ["a.csv"]


def test_a_folder_gives_its_files_in_order_with_their_partition_columns(tmp_path):
    for name, value in [("plan=007/10.csv", 2), ("plan=007/9.csv", 1), ("plan=a%2Fb/0.csv", 3)]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"temp,count\n{value},0\n")
    (tmp_path / "_SUCCESS").touch()
    whole = {"temp": [1, 2, 3], "count": [0, 0, 0], "plan": ["007", "007", "a/b"]}
    for location in (tmp_path, tmp_path.as_uri(), tmp_path / "**/*.csv", tmp_path / "plan=*"):
        assert read_table(location, TableOptions(), SCHEMA).to_pydict() == whole
    assert read_table(tmp_path / "*/?.csv", TableOptions())["temp"].to_pylist() == [1, 3]

    (tmp_path / "plan=007/10.csv").write_text("temp,count\n1,0\nwarm,0\n")
    with pytest.raises(InputError, match=r'plan=007/10.csv, row 2: "temp"'):
        read_table(tmp_path, TableOptions(), SCHEMA)
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "*.parquet", TableOptions())


def test_a_later_error_can_be_made_to_name_the_file():
    with pytest.raises(InputError) as caught, naming_file("rides.csv"):
        raise InputError("it is wrong", 16, "temp")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (str(error), error.row, error.column) == ("rides.csv, row 17: it is wrong", 16, "temp")


def test_every_real_table_is_read_as_pandas_reads_it(shared):
    import pandas as pd

    for spec in json.loads((shared / "data/benchmarks.json").read_text()).values():
        how = spec.get("read", {})
        options = TableOptions(names=how.get("names", ()), encoding=how.get("encoding", "utf-8"))
        for path in (shared / "data" / file for file in spec["files"]):
            expected = pd.read_csv(path, **how | {"na_values": None})
            actual = read_table(path, options).to_pandas()
            pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-15, atol=0)


def test_one_row_is_read_whatever_the_others_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(text_lines, "BLOCK_CHARACTERS", 100)
    (tmp_path / "1.csv").write_text("temp;count;plan\nwarm;1;007\n2;3\n")
    (tmp_path / "2.csv").write_text(
        "temp;count;plan\n" + "0,5;1;007\n" * 30 + "1,250;4;007\n1.5;1;"
    )

    def row(index):
        return read_row(tmp_path, TableOptions(), SCHEMA, index).to_pydict()

    assert row(32) == {"temp": [1.25], "count": [4], "plan": ["007"]}
    for index, message in [
        (0, '1.csv, row 1: "temp" needs a number, but is "warm"'),
        (1, "1.csv, row 2: it has 2 cells"),
        (33, '2.csv, row 32: "temp" needs a number, but is "1.5"; --decimal'),
        (34, "there is no row 35: the last is row 34"),
    ]:
        with pytest.raises(InputError, match=message):
            row(index)


@pytest.mark.parametrize(
    ("third", "expected"), [("NA", [True, False, None]), ("maybe", ["TRUE", "FALSE", "maybe"])]
)
def test_a_word_for_missing_leaves_a_column_boolean(read, third, expected):
    assert read(f"paid,n\nTRUE,1\nFALSE,2\n{third},3\n", None)["paid"] == expected


def test_a_header_among_the_rows_is_left_out_with_a_warning(read):
    with pytest.warns(UserWarning, match="rides.csv: repeated headers left out: 1"):
        assert read(CLEAN + CLEAN) == {name: 2 * cells for name, cells in EXPECTED.items()}
    assert read(CLEAN, names=["id", "temp", "count", "plan"]) == EXPECTED


def test_one_name_is_not_taken_for_its_letters(read):
    assert read("1\n2\n", None, names="temp") == {"temp": [1, 2]}


def test_files_just_past_the_limits_of_looking_ahead_are_cheap(tmp_path):
    line = '{"temp": 1}'.ljust(1023) + "\n"
    early = line * (text_lines.BLOCK_CHARACTERS // len(line) + 1)
    (tmp_path / "key.jsonl").write_text(early + '{"plan": "007"}')
    (tmp_path / "header.csv").write_text("A title\n" * 100 + CLEAN)
    (tmp_path / "digits.csv").write_text(f"plan\n{10**16}\n")
    script = """
        import sys
        from calm_service import InputError
        from calm_service.files.reading import read_table
        from calm_service.files.options import TableOptions

        for name in sys.argv[1:]:
            try:
                print(repr(read_table(name, TableOptions(), extra=["plan"])["plan"][0].as_py()))
            except InputError:
                print("refused")
    """
    done = capped_python(script, "key.jsonl", "header.csv", "digits.csv", cwd=tmp_path)
    assert done.stdout.split() == ["None", "refused", f"'{10**16}'"], done.stderr
