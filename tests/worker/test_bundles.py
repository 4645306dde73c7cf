"""Bundles, as a client in another language sends them."""

import grpc
import numpy as np
import pytest

from calm_service.generated import scoring_pb2 as pb
from calm_service.protocol.bundles import BUNDLE_BYTES, MOST_BUNDLED, Bundler, unbundle
from tests.models import rides_model
from tests.workers import score_stub, stream_stub

WIDTH = len(rides_model().input_names)


def request(id, rows=1, model="rides", **options):
    data = np.zeros((rows, WIDTH)).tobytes()
    return pb.ScoreRequest(model=model, id=str(id), width=WIDTH, float64_rows=data, **options)


def bundle(*requests, **others):
    return pb.ScoreRequest(bundle=requests, **others)


def test_each_bundled_request_gets_the_reply_that_it_would_get_alone(plain_channel):
    requests = [request(n, n, "absent" if n == 5 else "rides") for n in range(MOST_BUNDLED)]
    (reply,) = stream_stub(plain_channel)(iter([bundle(*requests)]))
    assert list(reply.bundle) == list(stream_stub(plain_channel)(iter(requests)))
    assert [r.id for r in reply.bundle if r.HasField("error")] == ["5"]


def test_large_replies_to_a_bundle_come_in_several_messages(plain_channel):
    rows = BUNDLE_BYTES // (8 * WIDTH) // 11
    requests = [request(n, rows, contributions=True, reasons=2) for n in range(10)]
    messages = list(stream_stub(plain_channel)(iter([bundle(*requests)])))
    assert len(messages) > 1 and max(m.ByteSize() for m in messages) <= BUNDLE_BYTES
    assert [r.id for m in messages for r in m.bundle or [m]] == [r.id for r in requests]


@pytest.mark.parametrize(
    "bad",
    [
        lambda: bundle(*map(request, range(MOST_BUNDLED + 1))),
        lambda: bundle(request(0, BUNDLE_BYTES // (8 * WIDTH) + 1)),
        lambda: bundle(bundle(request(0))),
        lambda: bundle(request(0), strict=True),
    ],
    ids=["too many", "too large", "nested", "not alone"],
)
def test_a_bundle_past_its_rules_ends_the_stream(plain_channel, bad):
    replies = stream_stub(plain_channel)(iter([request(0), bad(), request(1)]))
    assert next(replies).id == "0"
    with pytest.raises(grpc.RpcError, match="a bundle goes on a stream"):
        next(replies)


def test_a_unary_call_takes_no_bundle(plain_channel):
    with pytest.raises(grpc.RpcError, match="a bundle goes on a stream"):
        score_stub(plain_channel)(bundle(request(0)))


@pytest.mark.parametrize("most_bytes", [0, 100, 3000, 1 << 30])
def test_a_bundler_keeps_the_order_and_the_limits(most_bytes):
    sizes = np.random.default_rng(0).integers(20, size=300)
    messages = [request(n, rows).SerializeToString() for n, rows in enumerate(sizes)]
    bundler = Bundler(most_bytes)
    sent = [ready for message in messages for ready in bundler.add(message)] + bundler.flush()
    assert [bytes(m) for data in sent for m in unbundle(data) or [data]] == messages
    assert all(len(data) <= most_bytes for data in sent if unbundle(data))
    assert (len(sent) < len(messages)) == (most_bytes >= 100)
