import pytest

from calm_service._kernels import join_fields, split_fields
from calm_service.generated import scoring_pb2 as pb


@pytest.mark.parametrize("size", [0, 1, 127, 128, 16383, 16384, 3_000_000])
def test_joined_fields_are_what_protobuf_writes_and_split_back(size):
    model, payload = "churn", b"\x0a" * size
    data = join_fields([(1, payload)], pb.ScoreRequest(model=model).SerializeToString())
    assert data == pb.ScoreRequest(model=model, arrow=payload).SerializeToString()
    fields, rest = split_fields(data, b"\1")
    assert fields == {1: payload}
    assert pb.ScoreRequest.FromString(rest) == pb.ScoreRequest(model=model)


def test_what_is_repeated_or_cut_short_is_left_to_protobuf():
    assert split_fields(b"\x0a\x01a\x0a\x01b", b"\1") == ({1: b"a"}, b"\x0a\x01b")
    for data in (b"\x0a", b"\x0a\x05ab", b"\x0a\xff\xff\xff\xff\xff\x01", b"\x08\x01"):
        assert split_fields(data, b"\1") == ({}, data)
