"""Every link, role and kind of reason on the wire, held against the same model in process."""

import asyncio
import json
from dataclasses import replace
from operator import attrgetter

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc

from calm_service import (
    AsyncClient,
    Client,
    Curve,
    Feature,
    FeatureTerms,
    InputError,
    Model,
    ModelTerms,
)
from calm_service.generated import scoring_pb2 as pb
from tests.models import random_model_with_pairs, random_rows
from tests.workers import assert_same_scores, score_stub, start_worker

SEED = 4
PAIRS = random_model_with_pairs(SEED)
NAMES, ROWS = PAIRS.feature_names, random_rows(PAIRS, 60)
EVERYTHING = {"contributions": True, "term_values": True, "reasons": 2}


def with_link(link, **fields):
    return Model(replace(PAIRS.terms(), link=link), PAIRS.schema, **fields)


def of_classes(classes):
    """Class `k` is the likeliest where the feature is about `k`."""
    curves = [Curve([k - 0.5, k + 0.5], [0, 1 + k / 1000, 0]) for k in range(len(classes))]
    flat = FeatureTerms.unsplit(1, Curve.constant(0.5))
    terms = [ModelTerms(0.0, "softmax", [FeatureTerms.unsplit(0, c), flat]) for c in curves]
    return Model(terms, ["a", "b"], classes=classes)


MODELS = {
    "pairs": with_link("identity"),
    "log": with_link("log"),
    "exposure": with_link("log", offset="base", exposure="years"),
    "offset": with_link("logit", offset="base"),
    "texts": random_model_with_pairs(SEED, ("low", "middling", "high")),
    "integers": of_classes(range(-100, 200)),
    "floats": of_classes((0.5, 1.5, 2.5)),
    "grouped": with_link("identity").with_reason_groups({"both": list(NAMES[:2])}),
    "rebased": with_link("identity").with_baseline(np.nan_to_num(ROWS, posinf=1, neginf=-1)),
}


def rows_for(name):
    if name in ("integers", "floats"):
        return np.column_stack([np.arange(60) * (5 if name == "integers" else 0.05), np.ones(60)])
    further = len(MODELS[name].input_names) - len(NAMES)
    return np.hstack([ROWS, np.random.default_rng(0).uniform(0.1, 2, (len(ROWS), further))])


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    for name, model in MODELS.items():
        model.save(folder / f"{name}.calm")
    levels = Curve([0, 1], [1, 2], "levels", other=40, missing=300)
    terms = ModelTerms(0.0, "identity", [FeatureTerms.unsplit(0, levels)])
    Model(terms, [Feature("tone", ("low", "high"), verbatim=True)]).save(folder / "verbatim.calm")
    # The limit makes our client send each table in pieces.
    with start_worker(folder, "--max-rows", 25) as worker:
        yield worker


@pytest.fixture(scope="module")
def client(worker):
    with Client(worker.address) as client:
        yield client


@pytest.fixture(scope="module")
def channel(worker):
    with grpc.insecure_channel(worker.address) as channel:
        yield channel


@pytest.mark.parametrize("name", MODELS)
def test_our_clients_get_every_field_of_scores(worker, client, name):
    async def streamed(batches):
        async with AsyncClient(worker.address) as client:
            return [scores async for scores in client.score_stream(name, batches, **EVERYTHING)]

    model, X = MODELS[name], rows_for(name)
    batches = [X, X[:1], X[:0], dict(zip(model.input_names, X.T, strict=True))]
    for batch, scores in zip(batches, asyncio.run(streamed(batches)), strict=True):
        assert_same_scores(scores, model.score_batch(batch, **EVERYTHING))
        assert_same_scores(client.score_batch(name, batch), model.score_batch(batch))


def test_a_place_with_no_reason_is_empty(client):
    reasons = client.score_batch("pairs", ROWS, reasons=len(NAMES)).reasons
    empty = reasons.feature == -1
    assert empty.any() and (reasons.amount[empty] == 0).all() and (reasons.amount[~empty] > 0).all()


@pytest.mark.parametrize("name", MODELS)
def test_a_description_says_what_the_model_does(client, name):
    described, model = client.describe(name), MODELS[name]
    for member in ("schema", "input_names", "term_names", "reason_names", "classes", "link"):
        assert getattr(described, member) == getattr(model, member)
    for member in ("intercept", "baseline"):
        np.testing.assert_array_equal(
            getattr(described, member), getattr(model, member), strict=True
        )
    inputs = model.definition.inputs
    assert (described.offset, described.exposure) == (inputs.offset, inputs.exposure)


@pytest.mark.parametrize(
    ("name", "change", "options"),
    [
        ("exposure", {"years": [1, -2]}, {}),
        ("exposure", {"base": [None, 0]}, {}),
        ("exposure", {"years": ["1", "long"]}, {}),
        ("grouped", {}, {"reasons": len(NAMES)}),
    ],
)
def test_errors_have_the_words_that_they_have_in_process(client, name, change, options):
    X = dict(zip(MODELS[name].input_names, rows_for(name)[:2].T, strict=True)) | change
    with pytest.raises(InputError) as local:
        MODELS[name].score_batch(X, **options)
    with pytest.raises(InputError) as remote:
        client.score_batch(name, X, **options)
    assert vars(remote.value) == vars(local.value)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("log", {}, "has the log link"),
        ("texts", {}, "has a score for each class"),
        ("grouped", {"reasons": 1}, "gives groups of features"),
        ("rebased", {"contributions": True}, "from its intercept"),
        ("offset", {"contributions": True}, "from its intercept"),
        ("grouped", {"contributions": True}, None),
        ("rebased", {"reasons": 1}, None),
        ("offset", {}, None),
    ],
)
def test_a_client_of_the_first_edition_is_refused_what_it_would_misread(
    channel, name, options, cause
):
    X = rows_for(name)[:3]
    request = pb.ScoreRequest(model=name, width=X.shape[1], float64_rows=X.tobytes(), **options)
    if cause:
        with pytest.raises(grpc.RpcError, match=f"{cause}.*upgrade calm-service"):
            score_stub(channel)(request)
        request.edition = 2
    expected = MODELS[name].score_batch(X).score.ravel("F")
    np.testing.assert_array_equal(score_stub(channel)(request).score, expected)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
def test_the_inference_protocol_gives_what_its_metadata_lists(channel, name, raw):
    stub, X = service_pb2_grpc.GRPCInferenceServiceStub(channel), rows_for(name)[-25:]
    metadata = stub.ModelMetadata(service_pb2.ModelMetadataRequest(name=name))
    (matrix,) = metadata.inputs
    request = service_pb2.ModelInferRequest(
        model_name=name,
        inputs=[{"name": matrix.name, "datatype": "FP64", "shape": [len(X), matrix.shape[1]]}],
        parameters={
            "contributions": {"bool_param": True},
            "term_values": {"bool_param": True},
            "reasons": {"int64_param": 2},
        },
    )
    if raw:
        request.raw_input_contents.append(X.tobytes())
    else:
        request.inputs[0].contents.fp64_contents.extend(X.ravel())
    response, scores = stub.ModelInfer(request), MODELS[name].score_batch(X, **EVERYTHING)
    for told, output in zip(metadata.outputs, response.outputs, strict=True):
        assert (told.name, told.datatype) == (output.name, output.datatype)
        assert all(a in (-1, b) for a, b in zip(told.shape, output.shape, strict=True))
        expected = attrgetter(output.name)(scores)
        if raw:
            got = triton.InferResult(response).as_numpy(output.name)
        else:
            ((_, listed),) = output.contents.ListFields()
            got = np.reshape(listed, output.shape)
        np.testing.assert_array_equal(got.astype(expected.dtype), expected, strict=True)


def test_a_configuration_names_the_terms_and_reasons(worker):
    with triton.InferenceServerClient(worker.address) as client:
        facts = client.get_model_config("grouped").config.parameters
    for member in ("term_names", "reason_names"):
        assert tuple(json.loads(facts[member].string_value)) == getattr(MODELS["grouped"], member)


def test_a_verbatim_feature_takes_only_a_protocols_nulls_for_missing(worker, client):
    assert client.describe("verbatim").schema[0].verbatim
    scores = client.score_batch("verbatim", {"tone": ["low", None, "", "NA"]})
    assert scores.score.tolist() == [1, 300, 40, 40]
    sent = np.array(["low", None, np.nan, "", "NA"], object)
    tensor = triton.InferInput("tone", sent.shape, "BYTES").set_data_from_numpy(sent)
    with triton.InferenceServerClient(worker.address) as theirs:
        assert theirs.infer("verbatim", [tensor]).as_numpy("score").tolist() == [
            1,
            300,
            300,
            300,
            40,
        ]
