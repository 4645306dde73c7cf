"""NVIDIA's Triton, serving a model that computes nothing: a floor under any that it could serve."""

import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import tritonclient.grpc as triton

from tests.workers import wait_until

# Only this wheel holds the server's own program.
_WHEEL = "nvidia-pytriton==0.7.0"
_INSTALLED = Path(__file__).with_name(".triton")
_CONFIG = """
backend: "idle"
instance_group { kind: KIND_CPU }
input { name: "input" data_type: TYPE_FP64 dims: [-1, -1] }
output { name: "score" data_type: TYPE_FP64 dims: [-1] }
"""


class Triton(NamedTuple):
    address: str
    http_address: str
    process: subprocess.Popen[bytes]


@contextmanager
def idle_triton(model: str) -> Iterator[Triton]:
    """`model` takes a float64 matrix named "input", and gives a "score" of 0 for each row."""
    program = _INSTALLED / "pytriton/tritonserver/bin/tritonserver"
    if not program.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", _INSTALLED, _WHEEL], check=True)
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = {"grpc": a.getsockname()[1], "http": b.getsockname()[1]}
    addresses = [f"127.0.0.1:{port}" for port in ports.values()]
    with tempfile.TemporaryDirectory() as repository:
        (version := Path(repository, model, "1")).mkdir(parents=True)
        version.with_name("config.pbtxt").write_text(_CONFIG)
        source, library = Path(__file__).with_suffix(".c"), version / "libtriton_idle.so"
        subprocess.run(["cc", "-O2", "-fPIC", "-shared", "-o", library, source], check=True)
        flags = [f"--model-repository={repository}", "--allow-metrics=false", "--log-info=false"]
        for protocol, port in ports.items():
            flags += f"--{protocol}-address=127.0.0.1", f"--{protocol}-port={port}"

        def is_ready() -> bool:
            assert process.poll() is None, "Triton has stopped"
            with (
                suppress(triton.InferenceServerException),
                triton.InferenceServerClient(addresses[0]) as client,
            ):
                return client.is_model_ready(model)
            return False

        with subprocess.Popen([program, *flags], stdout=sys.stderr) as process:
            try:
                wait_until(is_ready)
                yield Triton(*addresses, process)
            finally:
                process.kill()
