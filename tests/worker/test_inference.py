import asyncio
import json
import queue
import shutil
import subprocess
from operator import attrgetter

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as aio_triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from benchmarks.malformed import INFERENCE, refusals
from benchmarks.trials import served, variant
from calm_service import Client, Curve, Feature, FeatureTerms, Model, ModelTerms
from calm_service.generated import inference_pb2
from tests.models import churn_model, churn_table
from tests.workers import start_worker

CHURN, TABLE = churn_model(), churn_table(50)
REASONS = ["reasons.feature", "reasons.region", "reasons.amount"]
MATRIX = np.array([[0, 1], [1, 0], [1, 1]])


def two_features(schema, curve):
    terms = [FeatureTerms.unsplit(j, curve.shifted(j)) for j in range(2)]
    return Model(ModelTerms(0.5, "identity", terms), schema)


LINES = two_features(["a", "b"], Curve([0, 2], [1, 7], "linear", missing=-9))
ALARMS = two_features(
    [Feature("alarm", ("None", "loud")), Feature("colour", ("red", "blue"))],
    Curve([0, 1], [1, 2], "levels", other=40, missing=300),
)


def tensor(name, values):
    values = np.asarray(values)
    made = triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
    return made.set_data_from_numpy(values)


def tensors(table):
    return [tensor(name, table[name]) for name in table]


def assert_outputs(result, scores, names):
    assert [output.name for output in result.get_response().outputs] == names
    for name in names:
        got, expected = result.as_numpy(name), attrgetter(name)(scores)
        got = got.astype(expected.dtype) if got.dtype == object else got
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inference")
    (folder / "churn").mkdir()
    variant(3).save(folder / "churn" / "1.calm")
    CHURN.save(folder / "churn" / "2.calm")
    for name, model in {"lines": LINES, "alarms": ALARMS, "spare": LINES}.items():
        model.save(folder / f"{name}.calm")
    with start_worker(folder, "--max-rows", 500_000) as worker:
        yield worker


@pytest.fixture
def client(worker):
    with triton.InferenceServerClient(worker.address) as client:
        yield client


@pytest.fixture
def stub(worker):
    with grpc.insecure_channel(worker.address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def test_each_of_our_fields_is_as_tritonclient_has_it():
    def assert_within(ours):
        theirs = service_pb2.DESCRIPTOR.pool.FindMessageTypeByName(ours.full_name)
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            described = attrgetter("number", "type", "has_presence")
            assert described(field) == described(other), field.full_name
        for nested in ours.nested_types:
            assert_within(nested)

    from_kserve = ("RepositoryModelLoadResponse", "RepositoryModelUnloadResponse")
    for message in inference_pb2.DESCRIPTOR.message_types_by_name.values():
        if message.name not in from_kserve:
            assert_within(message)
    theirs = service_pb2.DESCRIPTOR.pool.FindEnumTypeByName("inference.DataType")
    assert inference_pb2.DataType.items() == [(v.name, v.number) for v in theirs.values]


def test_a_tensor_for_each_feature_gives_the_scores_that_our_client_gets(worker, client):
    result = client.infer("churn", tensors(TABLE)[::-1], request_id="first")
    with Client(worker.address) as ours:
        scores = ours.score_batch("churn", TABLE)
    assert_outputs(result, scores, ["prediction", "score", "probability", "flags"])
    response = result.get_response()
    assert (response.id, response.model_name, response.model_version) == ("first", "churn", "2")
    assert response.parameters["digest"].string_param == CHURN.digest


@pytest.mark.parametrize("dtype", list("?bhilBHILefdO"))
def test_one_matrix_of_any_datatype_is_scored(client, dtype):
    result = client.infer("lines", [tensor("input", MATRIX.astype(dtype))])
    assert_outputs(result, LINES.score_batch(MATRIX), ["prediction", "score", "flags"])


def test_bfloat16_is_widened_exactly(stub):
    X = np.array([[0.5, 1.75]], np.float32)
    request = service_pb2.ModelInferRequest(
        model_name="lines",
        inputs=[{"name": "input", "datatype": "BF16", "shape": [1, 2]}],
        raw_input_contents=[X.view(np.uint16)[:, 1::2].tobytes()],
    )
    assert stub.ModelInfer(request).raw_output_contents[0] == LINES.predict(X).tobytes()


@pytest.mark.parametrize("rows", [0, 1, 50])
def test_named_outputs_come_in_the_order_asked(client, rows):
    table, names = TABLE[:rows], [*REASONS, "contributions", "prediction"]
    result = client.infer(
        "churn",
        [tensor("input", table[list(CHURN.feature_names)].to_numpy())],
        outputs=[triton.InferRequestedOutput(name) for name in names],
        parameters={"reasons": 2, "direction": "down"},
    )
    assert_outputs(
        result, CHURN.score_batch(table, contributions=True, reasons=2, direction="down"), names
    )


def test_parameters_add_outputs_and_a_version_is_pinned(client):
    parameters = {"contributions": True, "reasons": 1}
    result = client.infer("churn", tensors(TABLE), model_version="1", parameters=parameters)
    names = ["prediction", "score", "probability", "flags", "contributions", *REASONS]
    assert_outputs(result, variant(3).score_batch(TABLE, contributions=True, reasons=1), names)


def test_none_and_nan_are_missing_unless_they_are_a_level(client):
    sent = np.array([[None], [np.nan], ["loud"]], object)
    result = client.infer("alarms", [tensor("alarm", sent), tensor("colour", sent)])
    meant = {"alarm": ["None", None, "loud"], "colour": [None, None, "loud"]}
    assert_outputs(result, ALARMS.score_batch(meant), ["prediction", "score", "flags"])
    parameters = result.get_response().parameters
    assert json.loads(parameters["missing"].string_param) == {"alarm": 1, "colour": 2}
    assert json.loads(parameters["unseen"].string_param) == {"colour": 1}
    numbers = client.infer("lines", [tensor("input", np.array([[None, 1]]))])
    assert numbers.as_numpy("score") == LINES.predict([[np.nan, 1]])


def test_typed_contents_are_answered_in_kind(stub):
    request = service_pb2.ModelInferRequest(model_name="churn")
    for name, datatype, field, values in [
        ("minutes", "FP64", "fp64_contents", TABLE.minutes),
        ("calls", "INT16", "int_contents", TABLE.calls),
        ("plan", "BYTES", "bytes_contents", TABLE.plan.str.encode("utf-8")),
        ("country", "BYTES", "bytes_contents", TABLE.country.str.encode("utf-8")),
    ]:
        request.inputs.add(
            name=name, datatype=datatype, shape=[50], contents={field: values.tolist()}
        )
    prediction, score, *_ = stub.ModelInfer(request).outputs
    assert list(map(bytes.decode, prediction.contents.bytes_contents)) == list(CHURN.predict(TABLE))
    assert score.contents.fp64_contents == CHURN.decision_function(TABLE).tolist()


def test_a_request_and_a_reply_over_4_mib_go_through(client):
    X = np.random.default_rng(0).random((400_000, 2))
    result = client.infer("lines", [tensor("input", X)])
    assert_outputs(result, LINES.score_batch(X), ["prediction", "score", "flags"])


@pytest.mark.parametrize(
    ("inputs", "options", "code", "cause"),
    [
        ({"input": np.ones((1, 3))}, {}, "INVALID", "has 3 columns, but the model takes 2"),
        ({"input": np.ones((1, 2, 1))}, {}, "INVALID", "has the shape [1, 2, 1]"),
        ({"x": MATRIX}, {}, "INVALID", 'or only "input"'),
        ({"a": [1.0]}, {}, "INVALID", 'there is no column "b"'),
        ({"a": [1.0], "b": [1.0, 2.0]}, {}, "INVALID", '"b" has 2 rows, but "a" has 1'),
        ({"input": np.array([[1, 2], [3, "warm"]], object)}, {}, "INVALID", 'row 1: "b" needs a'),
        ({"input": MATRIX}, {"parameters": {"reasons": 3}}, "INVALID", "from 0 to 2"),
        ({"input": MATRIX}, {"parameters": {"strict": "yes"}}, "INVALID", "of type bool"),
        ({"input": MATRIX}, {"model_version": "new"}, "INVALID", "a version is an integer"),
        ({"input": MATRIX}, {"model_version": "7"}, "NOT_FOUND", "has no version 7"),
        ({"input": np.ones((500_001, 2), "B")}, {}, "RESOURCE_EXHAUSTED", "500,001 rows"),
        (
            {"input": MATRIX},
            {"outputs": [triton.InferRequestedOutput("probability")]},
            "INVALID",
            "there are prediction, score",
        ),
        (
            {"input": MATRIX},
            {"outputs": [triton.InferRequestedOutput("score", class_count=2)]},
            "INVALID",
            '"classification"',
        ),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(client, inputs, options, code, cause):
    with pytest.raises(InferenceServerException) as refusal:
        client.infer("lines", tensors(inputs), **options)
    assert code in refusal.value.status()
    assert cause in refusal.value.message()


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"\x2a\x00" * 4_000_000, "RESOURCE_EXHAUSTED"),
        (b"\x2a\x80\x89\x7a" + b"\x22\x00" * 1_000_000, "RESOURCE_EXHAUSTED"),
        (b"\x3a\x00" * 131_073, "RESOURCE_EXHAUSTED"),
        (b"\xff" * 1_000_000, "INVALID_ARGUMENT"),
    ],
    ids=["empty tensors", "empty parameters of a tensor", "empty raw contents", "no message"],
)
def test_a_flood_of_fields_is_refused_unparsed(worker, data, code):
    with grpc.insecure_channel(worker.address) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(data)
    assert refusal.value.code().name == code


def test_long_typed_contents_are_no_flood(stub):
    request = service_pb2.ModelInferRequest(model_name="lines", outputs=[{"name": "score"}])
    contents = {"bytes_contents": [b"1"] * 200_000}
    request.inputs.add(name="input", datatype="BYTES", shape=[100_000, 2], contents=contents)
    (score,) = stub.ModelInfer(request).outputs
    assert score.contents.fp64_contents == LINES.predict(np.ones((100_000, 2))).tolist()


def test_text_that_mlserver_has_encoded_is_refused_rather_than_scored_as_unseen(stub):
    request = service_pb2.ModelInferRequest(model_name="alarms")
    tensor = request.inputs.add(name="input", datatype="BYTES", shape=[1, 2])
    tensor.contents.bytes_contents.extend([b'"loud"', b"null"])
    tensor.parameters["content_type"].string_param = "pd_json"
    with pytest.raises(grpc.RpcError, match="send plain text"):
        stub.ModelInfer(request)
    tensor.parameters["content_type"].string_param = "str"
    assert stub.ModelInfer(request).outputs


def test_a_refusal_reaches_the_client_however_long_a_tensors_name(client):
    with pytest.raises(InferenceServerException, match="has 2 columns"):
        client.infer("lines", [tensor("x" * 30_000, MATRIX)])


def test_a_repeated_request_follows_a_swap_and_keeps_nothing_of_earlier_replies(tmp_path):
    def ask(b, request_id=""):
        sent = [tensor("a", [0.0]), tensor("b", [b])]
        return client.infer("m", sent, request_id=request_id, parameters={"contributions": True})

    LINES.save(tmp_path / "m.calm")
    swapped = two_features(["b", "a"], Curve([0, 2], [1, 7], "linear"))
    with start_worker(tmp_path) as worker, triton.InferenceServerClient(worker.address) as client:
        assert "missing" in ask(np.nan, request_id="odd").get_response().parameters
        plain = ask(1.0).get_response()
        assert (plain.id, sorted(plain.parameters)) == ("", ["calibrator_revision", "digest"])
        swapped.save(tmp_path / "m.calm")
        client.load_model("m")
        result = ask(1.0)
    scores = swapped.score_batch({"a": [0.0], "b": [1.0]}, contributions=True)
    assert_outputs(result, scores, ["prediction", "score", "flags", "contributions"])
    assert result.get_response().parameters["digest"].string_param == swapped.digest


def test_strict_refuses_an_unseen_level(client):
    with pytest.raises(InferenceServerException, match='"plan" is "gold"'):
        client.infer("churn", tensors(TABLE.assign(plan="gold")), parameters={"strict": True})


def test_a_stream_keeps_its_order_and_goes_on_after_a_bad_request(client):
    replies = queue.Queue()
    client.start_stream(lambda result, error: replies.put(error or result))
    for number, model in enumerate(["churn", "absent", "churn"]):
        client.async_stream_infer(model, tensors(TABLE[number:]), request_id=str(number))
    first, error, last = (replies.get(timeout=60) for _ in range(3))
    assert (first.get_response().id, last.get_response().id) == ("0", "2")
    assert error.message().startswith('NOT_FOUND: no model is named "absent"')
    assert error.message().endswith(' (request "1")')
    np.testing.assert_array_equal(last.as_numpy("score"), CHURN.decision_function(TABLE[2:]))


def test_an_error_on_a_stream_carries_the_requests_id(stub):
    (reply,) = stub.ModelStreamInfer(iter([service_pb2.ModelInferRequest(id="lost")]))
    assert reply.error_message
    assert reply.infer_response.id == "lost"


def mlserver_request(model="lines", name="input-1", **fields):
    """`MATRIX`, as MLServer's `NumpyRequestCodec` encodes it."""
    codec = {"content_type": {"string_param": "np"}}
    request = service_pb2.ModelInferRequest(model_name=model, parameters=codec, **fields)
    contents = {"int64_contents": MATRIX.ravel()}
    request.inputs.add(
        name=name, datatype="INT64", shape=MATRIX.shape, parameters=codec, contents=contents
    )
    return request


@pytest.mark.parametrize("name", ["input-0", "input-1"])
def test_a_lone_numbered_tensor_is_the_matrix(client, name):
    result = client.infer("lines", [tensor(name, MATRIX)])
    assert_outputs(result, LINES.score_batch(MATRIX), ["prediction", "score", "flags"])


def test_mlservers_numpy_codec_gets_the_one_output_that_it_can_decode(stub):
    (prediction,) = stub.ModelInfer(mlserver_request()).outputs
    assert prediction.contents.fp64_contents == LINES.predict(MATRIX).tolist()
    assert len(stub.ModelInfer(mlserver_request(name="input")).outputs) == 3
    named = mlserver_request(outputs=[{"name": "flags"}, {"name": "score"}])
    assert len(stub.ModelInfer(named).outputs) == 2


def test_mlservers_stream_has_plain_replies_and_ends_at_a_refusal(worker):
    requests = [mlserver_request(id="a"), mlserver_request("absent"), mlserver_request()]
    with grpc.insecure_channel(worker.address) as channel:
        replies = channel.stream_stream(
            "/inference.GRPCInferenceService/ModelStreamInfer",
            service_pb2.ModelInferRequest.SerializeToString,
            service_pb2.ModelInferResponse.FromString,
        )(iter(requests))
        first = next(replies)
        assert (first.id, first.model_name, first.model_version) == ("a", "lines", "1")
        assert first.outputs[0].contents.fp64_contents == LINES.predict(MATRIX).tolist()
        with pytest.raises(grpc.RpcError, match='no model is named "absent"'):
            next(replies)


def test_tritonclient_keeps_its_own_replies_though_it_names_a_content_type(client):
    replies = queue.Queue()
    client.start_stream(lambda result, error: replies.put(error or result))
    client.async_stream_infer("lines", [tensor("input", MATRIX)], parameters={"content_type": "np"})
    names = ["prediction", "score", "flags"]
    assert_outputs(replies.get(timeout=60), LINES.score_batch(MATRIX), names)


def test_kserves_client_loads_and_unloads_by_field_1(worker, client):
    with grpc.insecure_channel(worker.address) as channel:
        for method, is_ready in (("Unload", False), ("Load", True)):
            call = channel.unary_unary(f"/inference.GRPCInferenceService/RepositoryModel{method}")
            assert call(b"\x0a\x05spare") == b"\x0a\x05spare\x10\x01"
            assert client.is_model_ready("spare") == is_ready


def test_the_asyncio_client_is_served_unary_and_streamed(worker):
    async def requests():
        for _ in range(2):
            yield {"model_name": "lines", "inputs": [tensor("input", MATRIX)]}

    async def results():
        async with aio_triton.InferenceServerClient(worker.address) as client:
            unary = await client.infer("lines", [tensor("input", MATRIX)])
            return [unary, *[result async for result, _ in client.stream_infer(requests())]]

    scores = [result.as_numpy("score").tolist() for result in asyncio.run(results())]
    assert scores == [LINES.predict(MATRIX).tolist()] * 3


def test_probes_and_metadata_describe_the_server_and_its_models(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("churn") and client.is_model_ready("churn", "1")
    assert not client.is_model_ready("churn", "3") and not client.is_model_ready("absent")
    assert client.get_server_metadata().name == "calm-service"
    (matrix,) = client.get_model_metadata("lines").inputs
    assert (matrix.name, matrix.datatype, matrix.shape) == ("input", "FP64", [-1, 2])

    metadata, config = client.get_model_metadata("churn"), client.get_model_config("churn").config
    assert metadata.versions == ["1", "2"]
    assert [t.datatype for t in metadata.inputs] == ["FP64", "FP64", "BYTES", "BYTES"]
    assert [t.name for t in config.input] == list(CHURN.input_names)
    assert config.max_batch_size == 500_000
    outputs = [triton.InferRequestedOutput(t.name) for t in metadata.outputs]
    sent = client.infer("churn", tensors(TABLE), outputs=outputs).get_response().outputs
    for told, got in zip(metadata.outputs, sent, strict=True):
        assert told.datatype == got.datatype
        assert all(a in (-1, b) for a, b in zip(told.shape, got.shape, strict=True))


def test_statistics_count_rows_batches_and_failures(client):
    def counts():
        (stats,) = client.get_inference_statistics("churn", "1").model_stats
        return np.array(
            [stats.inference_count, stats.execution_count, stats.inference_stats.fail.count]
        )

    before = counts()
    client.infer("churn", tensors(TABLE), model_version="1")
    with pytest.raises(InferenceServerException):
        client.infer("churn", tensors(TABLE.assign(calls="many")), model_version="1")
    assert (counts() - before).tolist() == [50, 1, 1]
    assert len(client.get_inference_statistics().model_stats) == 5


def test_a_model_is_unloaded_and_loaded_again(client):
    def state():
        (entry,) = (m for m in client.get_model_repository_index().models if m.name == "spare")
        return entry.state, entry.reason, client.is_model_ready("spare")

    client.unload_model("spare")
    assert state() == ("UNAVAILABLE", "unloaded", False)
    for file in (b"", bytes(1 << 20)):
        with pytest.raises(InferenceServerException, match="takes no configuration or files"):
            client.load_model("spare", config="{}", files={"file:1/model.calm": file})
    with pytest.raises(InferenceServerException, match="no model is named"):
        client.load_model("../spare")
    client.load_model("spare")
    assert state() == ("READY", "", True)


def test_each_malformed_request_gets_a_status_that_names_its_cause():
    with served() as (worker, _):
        assert refusals(worker, INFERENCE, 2000).value == 0


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="perf_analyzer is not installed")
@pytest.mark.parametrize("flags", [["-m", "lines"], ["-m", "churn", "--streaming", "--async"]])
def test_perf_analyzer_measures_a_model(worker, flags):
    brief = "-b 8 --measurement-mode count_windows --stability-percentage 999 --max-trials 3"
    command = ["perf_analyzer", "-i", "grpc", "-u", worker.address, *brief.split(), *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "throughput:" in done.stdout
