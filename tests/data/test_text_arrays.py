import pyarrow as pa

from calm_service.data.text_arrays import null_where


def test_a_slice_of_text_keeps_its_cells_where_others_are_made_null():
    text = pa.array(["aa", "bbb", "c", "dd", "eeee"])
    column = pa.chunked_array([text[2:], text[1:2]])
    found = null_where(pa.chunked_array([[False, True, False, False]]), column)
    assert found.to_pylist() == ["c", None, "eeee", "bbb"]
