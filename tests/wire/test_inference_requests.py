import random

import pytest
from google.protobuf.message import DecodeError

from calm_service.generated.inference_pb2 import ModelInferRequest
from calm_service.wire.inference_requests import parse_request


def serialized(**fields):
    return ModelInferRequest(**fields).SerializeToString()


LARGE = serialized(raw_input_contents=[random.Random(0).randbytes(300_000)])
PARTS = [
    serialized(id="a"),
    serialized(inputs=[{"name": "b", "shape": [1, 2]}]),
    serialized(raw_input_contents=[b"", b"c"]),
    b"\x38\x01",  # The number of raw_input_contents, with another wire type.
    b"\x7d1234",
]


@pytest.mark.parametrize("seed", range(20))
def test_a_large_request_reads_as_protobuf_reads_it_in_any_order(seed):
    data = b"".join(random.Random(seed).sample([LARGE, *PARTS], len(PARTS) + 1))
    request, plain = parse_request(data), ModelInferRequest.FromString(data)
    assert list(map(bytes, request.raws)) == plain.raw_input_contents
    assert (request.id, request.message.inputs) == (plain.id, plain.inputs)


def test_trailing_raw_contents_are_not_copied():
    data = PARTS[1] + LARGE
    assert parse_request(data).raws[0].obj is data


def test_a_large_request_that_is_cut_short_is_refused():
    with pytest.raises(DecodeError):
        parse_request(LARGE[:-1])
