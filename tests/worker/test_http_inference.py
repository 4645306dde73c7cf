"""The Open Inference Protocol over HTTP, with NVIDIA's own clients."""

import json
import re
import shutil
import subprocess
from operator import attrgetter

import jsonschema
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from calm_service import InputError
from tests.http_calls import call
from tests.models import (
    churn_model,
    churn_table,
    random_model,
    random_rows,
    rides_model,
    rides_table,
)
from tests.workers import start_worker

MODELS = {"churn": churn_model(), "rides": rides_model(), "numbers": random_model(3)}
NUMBERS = MODELS["numbers"]
WIDTH = len(NUMBERS.input_names)
OPTIONS = {"reasons": 2, "direction": "either", "contributions": True}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensors")
    for name, model in MODELS.items():
        model.save(folder / f"{name}.calm")
    with start_worker(folder) as started:
        yield started


@pytest.fixture
def client(worker):
    with tritonclient.http.InferenceServerClient(worker.address) as opened:
        yield opened


@pytest.fixture
def grpc_client(worker):
    with tritonclient.grpc.InferenceServerClient(worker.address) as opened:
        yield opened


def inputs(arrays, module=tritonclient.http, **how):
    made = (module.InferInput(n, a.shape, np_to_triton_dtype(a.dtype)) for n, a in arrays.items())
    return [tensor.set_data_from_numpy(arrays[tensor.name()], **how) for tensor in made]


def arrays_for(name):
    if name == "numbers":
        return {"input": random_rows(NUMBERS)}
    table = (churn_table if name == "churn" else rides_table)(300)
    return {column: table[column].to_numpy().copy() for column in table}


def as_bytes(array):
    if array.dtype.kind not in "OU":
        return array.dtype, array.shape, array.tobytes()
    return [text if isinstance(text, bytes) else text.encode() for text in array.tolist()]


def infer(worker, tensors, model="numbers", **fields):
    return call(worker, f"/v2/models/{model}/infer", {"inputs": tensors, **fields})


def matrix(data, rows=2, **fields):
    return {"name": "input", "datatype": "FP64", "shape": [rows, WIDTH], "data": data} | fields


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
def test_every_output_is_that_of_grpc_and_of_the_model_bit_for_bit(
    client, grpc_client, name, binary_in, binary_out
):
    arrays = arrays_for(name)
    local = MODELS[name].score_batch(arrays.get("input", arrays), **OPTIONS)
    remote = grpc_client.infer(name, inputs(arrays, tritonclient.grpc), parameters=OPTIONS)
    names = [output.name for output in remote.get_response().outputs]
    outputs = [tritonclient.http.InferRequestedOutput(n, binary_data=binary_out) for n in names]
    tensors = inputs(arrays, binary_data=binary_in)
    result = client.infer(name, tensors, outputs=outputs, parameters=OPTIONS, request_id="é1")
    assert len(names) >= 7 and result.get_response()["id"] == "é1"
    for output in names:
        assert as_bytes(result.as_numpy(output)) == as_bytes(remote.as_numpy(output)), output
        assert as_bytes(result.as_numpy(output)) == as_bytes(attrgetter(output)(local)), output
    told = result.get_response()["parameters"]
    assert told["digest"] == local.digest and json.loads(told.get("missing", "{}")) == local.missing


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"])
def test_each_datatype_means_the_same_as_json_and_as_bytes(client, dtype):
    X = (np.random.default_rng(0).random((50, WIDTH)) * 4).astype(dtype)
    if X.dtype.kind in "iu":
        X[:2] = [[np.iinfo(dtype).min], [np.iinfo(dtype).max]]
    for binary in (True, False):
        result = client.infer("numbers", inputs({"input": X}, binary_data=binary))
        assert result.as_numpy("score").tobytes() == NUMBERS.score_batch(X).score.tobytes()


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_tritonclient_may_compress_both_ways_and_mix_the_forms(client, algorithm):
    arrays = arrays_for("churn")
    arrays["plan"][0] = None
    tensors = inputs(arrays)[::2] + inputs(arrays, binary_data=False)[1::2]
    outputs = [
        tritonclient.http.InferRequestedOutput(name, binary_data=name != "score")
        for name in ("prediction", "score", "probability")
    ]
    how = {f"{way}_compression_algorithm": algorithm for way in ("request", "response")}
    result = client.infer("churn", tensors, outputs=outputs, **how)
    local = MODELS["churn"].score_batch(arrays)
    for name in ("prediction", "score", "probability"):
        assert as_bytes(result.as_numpy(name)) == as_bytes(getattr(local, name))


def test_data_may_be_flat_or_nested_and_null_is_missing(worker):
    nested = [[None, *range(1, WIDTH)], [0.5] * WIDTH]
    reply = infer(worker, [matrix(nested)], id="7")
    assert reply.body == infer(worker, [matrix([*nested[0], *nested[1]])], id="7").body
    local = NUMBERS.score_batch(np.array(nested, float))
    outputs = {output["name"]: output["data"] for output in reply.json()["outputs"]}
    assert outputs["score"] == local.score.tolist() and outputs["flags"] == local.flags.tolist()
    assert outputs["flags"][0] & 1
    api = call(worker, "/openapi.json").json()
    jsonschema.validate(reply.json(), api | {"$ref": "#/components/schemas/InferResponse"})


def test_a_bad_cell_has_the_same_words_in_process_over_grpc_and_over_http(client, grpc_client):
    arrays = arrays_for("churn")
    arrays["minutes"] = arrays["minutes"].astype(str).astype(object)
    arrays["minutes"][17] = "warm"
    with pytest.raises(InputError) as local:
        MODELS["churn"].score_batch(arrays)
    for caller, tensors in (
        (grpc_client, inputs(arrays, tritonclient.grpc)),
        (client, inputs(arrays)),
        (client, inputs(arrays, binary_data=False)),
    ):
        with pytest.raises(InferenceServerException) as remote:
            caller.infer("churn", tensors)
        assert remote.value.message() == str(local.value)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (matrix([0] * (2 * WIDTH - 1)), f'has {2 * WIDTH - 1} elements in "data"'),
        (matrix([0] * (2 * WIDTH + 1)), f'has {2 * WIDTH + 1} elements in "data"'),
        (
            matrix([[0] * (WIDTH + 1), [0] * (WIDTH - 1)]),
            f"row 0: .* has {WIDTH + 1} elements in a",
        ),
        (matrix([[0] * WIDTH, *[0] * WIDTH]), "each row of nested data must be a list"),
        (matrix([0] * WIDTH + [{}] * WIDTH), "row 1: .* holds an object, which is no FP64"),
        (matrix([1.5] * 2 * WIDTH, datatype="INT32"), "holds 1.5, which is no INT32"),
        (matrix([256] * 2 * WIDTH, datatype="UINT8"), "holds 256, which is no UINT8"),
        (matrix([0] * 2 * WIDTH, datatype="FP16"), "comes only as binary data"),
        (matrix([0] * 2 * WIDTH, datatype="float"), 'has the datatype "float"'),
        (matrix([], shape=[1, 2, 3]), "has the shape"),
        (matrix(5), '"data" must be a list, but is 5'),
        (matrix(None), 'needs either "data" or'),
        (matrix(None, parameters={"binary_data_size": 8}), "Inference-Header-Content-Length"),
    ],
)
def test_a_bad_tensor_is_refused_with_its_cause(worker, tensor, cause):
    reply = infer(worker, [tensor])
    assert reply.status == 400 and re.search(cause, reply.json()["error"])


def test_binary_tensors_must_fill_the_body_exactly(worker):
    tensor = matrix(None, 1, parameters={"binary_data_size": 8 * WIDTH})
    head = json.dumps({"inputs": [tensor]}).encode()

    def status(raw_bytes, json_length):
        headers = {"Inference-Header-Content-Length": str(json_length)}
        return call(worker, "/v2/models/numbers/infer", head + bytes(raw_bytes), headers).status

    assert status(8 * WIDTH, len(head)) == 200
    assert {status(8 * WIDTH + more, len(head)) for more in (-1, 1)} == {400}
    assert {status(8 * WIDTH, length) for length in (0, len(head) + 1, 10**6, -1, "x")} == {400}


def test_descriptions_say_what_those_of_grpc_say(client, grpc_client):
    def as_text(value):
        """Protobuf's JSON writes 64-bit integers as text, and leaves out what is empty."""
        if isinstance(value, dict):
            return {key: as_text(each) for key, each in value.items() if each not in ("", [])}
        return list(map(as_text, value)) if isinstance(value, list) else str(value)

    assert client.is_server_live() and client.is_server_ready()
    assert [client.is_model_ready(*m) for m in (["churn"], ["churn", "2"], ["x"])] == [1, 0, 0]
    assert client.get_server_metadata() == grpc_client.get_server_metadata(as_json=True)
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    for name in MODELS:
        metadata = grpc_client.get_model_metadata(name, as_json=True)
        assert as_text(client.get_model_metadata(name, "1")) == as_text(metadata)
        config = grpc_client.get_model_config(name, as_json=True)["config"]
        assert as_text(client.get_model_config(name)) == as_text(config)
    index = grpc_client.get_model_repository_index(as_json=True)["models"]
    assert as_text(client.get_model_repository_index()) == as_text(index)


def test_statistics_and_metrics_count_what_http_scored_and_refused(worker, client):
    def counts():
        (told,) = client.get_inference_statistics("numbers")["model_stats"]
        errors = worker.metric("calm_errors_total", method="POST /v2/models/{model}/infer")
        return np.array([told["inference_count"], worker.metric("calm_rows_total"), errors])

    before = counts()
    assert [infer(worker, [matrix([0] * n * WIDTH)]).status for n in (2, 3)] == [200, 400]
    assert (counts() - before).tolist() == [2, 2, 1]
    assert len(client.get_inference_statistics()["model_stats"]) == len(MODELS)


def test_a_model_is_unloaded_and_loaded(client):
    client.unload_model("rides")
    assert not client.is_model_ready("rides")
    with pytest.raises(InferenceServerException, match="takes no configuration"):
        client.load_model("rides", config="{}")
    client.load_model("rides")
    assert client.is_model_ready("rides")
    with pytest.raises(InferenceServerException, match=r"\[404\]"):
        client.load_model("absent")


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="perf_analyzer is not installed")
@pytest.mark.parametrize("flags", ["-m churn", "-m numbers --output-tensor-format json"])
def test_perf_analyzer_measures_a_model(worker, flags):
    brief = "-b 8 --measurement-mode count_windows --stability-percentage 999 --max-trials 3"
    command = ["perf_analyzer", "-i", "http", "-u", worker.address, *f"{brief} {flags}".split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "throughput:" in done.stdout
