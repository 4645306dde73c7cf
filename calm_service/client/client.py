"""The blocking client."""

from collections.abc import Iterable, Iterator
from typing import Any

from calm_service.client.connection import result_of, results_of
from calm_service.client.feedback import FeedbackCalls
from calm_service.client.scoring_calls import ScoringCalls
from calm_service.client.window import IN_FLIGHT
from calm_service.scoring.scores import Direction, Scores
from calm_service.tables.columns import TableLike
from calm_service.wire.batch import Options
from calm_service.wire.description import ModelInfo, ModelStatus, WorkerInfo


class Client(FeedbackCalls, ScoringCalls):
    """A connection to a worker, or to its replicas. Threads may share it.

    Bad input raises `InputError`, as it does in process. Other failures raise `RemoteError`.
    """

    def score_batch(
        self,
        model: str,
        X: TableLike,
        *,
        contributions: bool = False,
        reasons: int = 0,
        direction: Direction = "up",
        strict: bool = False,
        version: int | None = None,
        timeout: float | None = None,
    ) -> Scores:
        """`Model.score_batch` on the worker. A large batch goes in pieces, all to one model."""
        options = Options(contributions, reasons, direction, strict)
        return result_of(self._score_batch(model, version, X, options, timeout))

    def score_stream(
        self,
        model: str,
        batches: Iterable[TableLike],
        *,
        contributions: bool = False,
        reasons: int = 0,
        direction: Direction = "up",
        strict: bool = False,
        version: int | None = None,
        timeout: float | None = None,
        in_flight: int = IN_FLIGHT,
        return_errors: bool = False,
    ) -> Iterator[Any]:
        """The `Scores` of each batch, once and in order, even if the stream breaks.

        Another thread draws from `batches`, up to `in_flight` ahead, or fewer if they are large.
        A refused batch raises its error in its turn; with `return_errors` the error is yielded
        and the stream goes on.
        """
        options = Options(contributions, reasons, direction, strict)
        return results_of(
            self._score_stream(model, version, batches, options, timeout, in_flight, return_errors)
        )

    def describe(
        self, model: str, *, version: int | None = None, timeout: float | None = None
    ) -> ModelInfo:
        """A model's inputs, classes and digest."""
        return result_of(self._describe(model, version, timeout))

    def list_models(self, *, timeout: float | None = None) -> list[ModelStatus]:
        """Every version of every model, and each file that could not be loaded."""
        return result_of(self._list_models(timeout))

    def info(self, *, timeout: float | None = None) -> WorkerInfo:
        """The worker's release and limits."""
        return result_of(self._info(timeout))
