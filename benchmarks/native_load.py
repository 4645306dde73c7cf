"""Loading a server from `h2load`, a client in C++, with requests for a model of the Bike table."""

import re
import shutil
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

from benchmarks.tables import load_table
from calm_service import CALMRegressor, Model

MODEL = "bike"
INFER = "/inference.GRPCInferenceService/ModelInfer"
METRICS_ON = "--metrics-listen", "127.0.0.1:0", "--log-level", "warning"

_GRPC = "-H", "content-type: application/grpc", "-H", "te: trailers"
_JSON = "--h1", "-H", "content-type: application/json"


@dataclass(frozen=True)
class Traffic:
    """One request's body, for h2load to repeat, and the size of the body that answers it."""

    url: str
    body: bytes
    reply_bytes: int
    is_grpc: bool = True

    @classmethod
    def of_messages(
        cls, address: str, method: str, message: bytes, reply_bytes: int, count: int = 1
    ) -> "Traffic":
        """A gRPC call that holds `message`, `count` times."""
        frame = struct.pack(">?I", False, len(message)) + message
        return cls(f"http://{address}{method}", frame * count, (5 + reply_bytes) * count)

    @contextmanager
    def command(self) -> Iterator[list[str]]:
        if not shutil.which("h2load"):
            raise SystemExit("error: this benchmark needs h2load, from Debian's nghttp2-client")
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(self.body)
            yield ["h2load", *(_GRPC if self.is_grpc else _JSON), "--data", file.name, self.url]

    def send(self, requests: int, *flags: object) -> float:
        """The seconds that h2load took. A refusal is shorter than a reply, and raises."""
        with self.command() as command:
            command += map(str, ("--requests", requests, *flags))
            report = subprocess.check_output(command, text=True, timeout=100)
        if received(report) != requests * self.reply_bytes:
            raise RuntimeError(f"not each reply had {self.reply_bytes} bytes:\n{report}")
        amount, unit = re.search(r"finished in ([\d.]+)(\w+)", report).groups()
        return float(amount) * {"s": 1, "ms": 1e-3, "us": 1e-6}[unit]


def received(report: str) -> int:
    """The bytes of the replies' bodies, from what h2load printed."""
    return int(re.search(r"\((\d+)\) data", report)[1])


def bike_rows() -> np.ndarray:
    """None of Bike's levels is text, so a float matrix holds its features."""
    return np.ascontiguousarray(load_table(MODEL).X.astype(float))


def bike_model() -> Model:
    table = load_table(MODEL)
    return CALMRegressor().fit(table.X, table.y).to_model()


def infer_message(rows: np.ndarray) -> bytes:
    request = service_pb2.ModelInferRequest(
        model_name=MODEL,
        inputs=[{"name": "input", "datatype": "FP64", "shape": rows.shape}],
        outputs=[{"name": "score"}],
        raw_input_contents=[rows.tobytes()],
    )
    return request.SerializeToString()


def infer_traffic(address: str, rows: np.ndarray, scores: np.ndarray) -> Traffic:
    """`ModelInfer` of `rows`, once the server has been seen to answer it with `scores`."""
    message = infer_message(rows)
    with grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)]) as channel:
        reply = channel.unary_unary(INFER)(message)
    if service_pb2.ModelInferResponse.FromString(reply).raw_output_contents != [scores.tobytes()]:
        raise RuntimeError(f"{address} gave other scores")
    return Traffic.of_messages(address, INFER, message, len(reply))


def cpu_seconds(pid: int) -> float:
    """The CPU time of all of a process's threads, from the clock that Linux keeps for it."""
    return time.clock_gettime(~pid << 3 | 2)
