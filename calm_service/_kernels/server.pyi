"""The server of gRPC and HTTP. It runs on threads of its own, which never take the GIL."""

from collections.abc import Sequence
from socket import socket
from typing import Any

from calm_service._kernels import CompiledPredictor
from calm_service.worker.settings import ServerSettings

class ServedModel:
    """One version of a model with one revision of its calibrator, ready to publish."""

class Server:
    def __init__(self, settings: ServerSettings) -> None:
        """Start the threads. No port is open yet."""

    def adopt(
        self,
        name: str,
        version: int,
        kernel: CompiledPredictor,
        warning: str,
        descriptions: tuple[bytes, bytes, bytes],
        origin: object,
    ) -> ServedModel:
        """`descriptions` are a `DescribeModelResponse`, `ModelMetadataResponse`, `ModelConfig`."""

    def publish(
        self,
        entries: Sequence[tuple[str, int, ServedModel | None, str]],
        splits: Sequence[tuple[str, int, int, float]],
    ) -> None:
        """Replace the repository in one step: each name, version, model and problem, and each
        routed model's name, live version, canary and share."""

    def publish_metric(self, family: str, samples: Sequence[tuple[list[str], float]]) -> None:
        """Replace the samples of a family that Python measures: their labels and values."""

    def take_decisions(self, seconds: float) -> list[dict[str, Any]]:
        """What is queued for the log after `seconds`, or sooner if there is much.

        Each has a model's `origin`, its `inputs`, and arrays of its outputs that go row by row.
        An input is its numbers or codes, and the ends and bytes of its texts; either may be `None`.
        """

    def set_log_failing(self, is_failing: bool) -> None:
        """While it is, every request to score is refused."""

    def take_samples(self) -> list[dict[str, Any]]:
        """The rows sampled since the last call: `origin`, `inputs` and `weights`."""

    def publish_feedback(
        self, figures: dict[str, tuple[tuple[float, float] | None, int, int]]
    ) -> None:
        """For the metrics: each model's log losses, and its held and waiting events."""

    def listen(self, socket: socket) -> None:
        """Serve gRPC and HTTP on a duplicate of a listening socket."""

    def listen_for_probes(self, socket: socket) -> None:
        """Serve `/metrics`, `/live` and `/ready` on a duplicate of a listening socket."""

    def take_logs(self, seconds: float) -> list[tuple[str, dict[str, str]]]:
        """The events to log, each with its fields. It waits up to `seconds` for the first."""

    def take_spans(self) -> list[tuple[str, dict[str, str], int, int, str]]:
        """Each finished request's method, trace headers, start, end (in ns) and status."""

    def turn_health_off(self) -> None:
        """Report that the worker is not ready, and serve on."""

    def drain(self, seconds: float) -> None:
        """Take no new call, end the streams, and wait up to `seconds` for the last replies."""

    def close(self) -> None:
        """End the threads, and whatever they have left."""

def give_way_to_serving() -> None:
    """On Linux, lower the priority of this thread and of those that it starts from here on."""

def metric_families() -> list[tuple[str, str, list[str]]]:
    """Each metric's name, type and labels."""
