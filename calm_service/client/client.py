"""The blocking client."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import grpc

from calm_service.client.blocking import BlockingTransport, result_of, results_of
from calm_service.client.channel import Channel, File, Security
from calm_service.client.endpoint import Endpoint
from calm_service.client.feedback_calls import FeedbackCalls
from calm_service.client.scoring_calls import ScoringCalls
from calm_service.client.window import IN_FLIGHT
from calm_service.data.columns import TableLike
from calm_service.model import Model
from calm_service.protocol.description import ModelInfo, ModelStatus, WorkerInfo
from calm_service.protocol.drift import VersionDrift
from calm_service.protocol.feedback import (
    CalibrationState,
    FeedbackReceipt,
    feedback_request,
    read_receipt,
)
from calm_service.protocol.requests import Tags
from calm_service.scoring.scores import Direction, Options, Scores


class Client:
    """A connection to a worker or its replicas. It opens on first use, and threads may share it.

    Bad input raises `InputError`, as it does in process. Other failures raise `RemoteError`.

    Parameters
    ----------
    address : str, default "127.0.0.1:50051"
        HOST:PORT, or any gRPC target. Calls go in turn to each address that a name has.
    token : str, optional
        A bearer token. Beyond loopback it needs TLS, or `insecure`.
    tls : bool, default False
        Use TLS, and trust the public authorities.
    ca : path, optional
        A PEM file of the authority to trust. It implies `tls`.
    cert, key : path, optional
        PEM files of the client's own certificate and key, for mutual TLS. They imply `tls`.
    timeout : float, default 60
        Seconds for a call, retries included. On a stream, it is the wait for each reply.
    retries : int, default 7
        Further tries while the worker is unreachable or busy.
    insecure : bool, default False
        Allow the token to travel in clear to another machine, as to a proxy that adds TLS.

    Examples
    --------
    >>> with Client("127.0.0.1:50051") as client:  # doctest: +SKIP
    ...     scores = client.score_batch("churn", X, reasons=3)
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: bool = False,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
        timeout: float = 60.0,
        retries: int = 7,
        insecure: bool = False,
    ) -> None:
        self._channel = Channel(grpc, address, Security(token, tls, ca, cert, key, insecure))
        endpoint = Endpoint(self._channel, BlockingTransport(), timeout, retries)
        self._scoring = ScoringCalls(endpoint)
        self._feedback = FeedbackCalls(endpoint)

    def close(self) -> None:
        """End every call, and close the connection."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def score_batch(
        self,
        model: str,
        X: TableLike,
        *,
        contributions: bool = False,
        term_values: bool = False,
        reasons: int = 0,
        direction: Direction = "up",
        strict: bool = False,
        version: int | None = None,
        id_column: str | None = None,
        routing_key: str | int | None = None,
        timeout: float | None = None,
    ) -> Scores:
        """Score a table on the worker, as `Model.score_batch` does in process.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        X : table
            An array, frame, Arrow table or dict of columns. Only the model's columns are sent. A
            large table goes in pieces, which one model and calibrator score.
        contributions, term_values, reasons, direction, strict
            As for `Model.score_batch`.
        version : int, optional
            A version of the model. By default, the one that its route gives, or the newest.
        id_column : str, optional
            The column of each row's id, which a worker's decision log keeps for feedback.
        routing_key : str or int, optional
            Who is asking. Where the model has a canary, a key always gets the same version.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        Scores
            The same, bit for bit, as in process.
        """
        options = Options(contributions, term_values, reasons, direction, strict)
        tags = Tags.of(id_column, routing_key)
        return result_of(self._scoring.score_batch(model, version, X, options, timeout, tags))

    def score_stream(
        self,
        model: str,
        batches: Iterable[TableLike],
        *,
        contributions: bool = False,
        term_values: bool = False,
        reasons: int = 0,
        direction: Direction = "up",
        strict: bool = False,
        version: int | None = None,
        id_column: str | None = None,
        routing_key: str | int | None = None,
        timeout: float | None = None,
        in_flight: int = IN_FLIGHT,
        return_errors: bool = False,
    ) -> Iterator[Any]:
        """Score each batch once and in order, even if the stream breaks.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        batches : iterable of tables
            Leave a batch unchanged until its scores arrive. `Client` draws them in another thread.
        contributions, term_values, reasons, direction, strict
            As for `Model.score_batch`.
        version : int, optional
            A version of the model. By default, the one that its route gives, or the newest.
        id_column : str, optional
            The column of each row's id, which a worker's decision log keeps for feedback.
        routing_key : str or int, optional
            Who is asking. Where the model has a canary, a key always gets the same version.
        timeout : float, optional
            Seconds to wait for each batch, in place of the client's.
        in_flight : int, default 32
            How many batches may be sent ahead of their replies. Fewer are, if they are large.
        return_errors : bool, default False
            Yield a refused batch's error in its place and go on, instead of raising it.

        Returns
        -------
        iterator of Scores
        """
        options = Options(contributions, term_values, reasons, direction, strict)
        tags = Tags.of(id_column, routing_key)
        return results_of(
            self._scoring.score_stream(
                model, version, batches, options, timeout, in_flight, return_errors, tags
            )
        )

    def describe(
        self, model: str, *, version: int | None = None, timeout: float | None = None
    ) -> ModelInfo:
        """Ask for a model's inputs, classes, regions and digest.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        version : int, optional
            A version of the model. By default, the newest.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        ModelInfo
        """
        return result_of(self._scoring.describe(model, version, timeout))

    def drift(self, model: str, *, timeout: float | None = None) -> list[VersionDrift]:
        """Ask how far the rows that a worker has scored lately are from the training rows.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        list of VersionDrift
            One for each version that has scored a row within the worker's drift window.
        """
        return result_of(self._scoring.drift(model, timeout))

    def list_models(self, *, timeout: float | None = None) -> list[ModelStatus]:
        """List every version of every model, and each file that could not be loaded.

        Parameters
        ----------
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        list of ModelStatus
        """
        return result_of(self._scoring.list_models(timeout))

    def info(self, *, timeout: float | None = None) -> WorkerInfo:
        """Ask for the worker's release and limits.

        Parameters
        ----------
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        WorkerInfo
        """
        return result_of(self._scoring.info(timeout))

    def feedback(
        self,
        model: str,
        *,
        digest: str | None = None,
        ids: Any,
        logits: Any = None,
        labels: Any,
        category: Any = None,
        weights: Any = None,
        decided_at: Any = None,
        skip_unknown: bool = False,
        timeout: float | None = None,
    ) -> FeedbackReceipt:
        """Teach a served model's streaming calibrator. If one event is refused, none is learned.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        digest : str, optional
            `Scores.digest` of the batch that gave the logits. A worker with a decision log needs
            only `ids` and `labels`, and looks up the digest, logits, category and times.
        ids : array-like
            Text, integers or UUIDs. An id that is known counts once, and its label and weight are
            corrected.
        logits : array-like, optional
            The raw scores, from `Scores.score`.
        labels : array-like
            The outcomes, from 0 to 1, where 1 is the model's second class.
        category : array-like, optional
            The column that the model is calibrated by.
        weights : array-like, optional
            A label that was sampled at 1 in n has the weight n.
        decided_at : array-like or scalar, optional
            When each decision was made, for a worker with a label window: timestamps, ISO 8601
            text or seconds since 1970. A time with no zone is in UTC.
        skip_unknown : bool, default False
            Leave out the ids that the decision log lacks, or has with other classes than the live
            version's, and warn, instead of raising an error.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        FeedbackReceipt
            What became of the events, all of which are durable.
        """
        request = feedback_request(
            model, digest, ids, logits, labels, category, weights, decided_at, skip_unknown
        )
        return read_receipt(result_of(self._feedback.send(request, timeout)))

    def feedback_stream(
        self, model: str, batches: Iterable[Mapping[str, Any]], *, timeout: float | None = None
    ) -> Iterator[FeedbackReceipt]:
        """Send batches of feedback on one stream. Nothing is sent until this is iterated.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        batches : iterable of dict
            Each holds the keywords of `feedback`.
        timeout : float, optional
            Seconds to wait for each batch, in place of the client's.

        Returns
        -------
        iterator of FeedbackReceipt
            One for each batch, in order.
        """
        for reply in results_of(self._feedback.send_each(model, batches, timeout)):
            yield read_receipt(reply)

    def calibration_state(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        """Ask what a model has learned from feedback.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        digest : str, optional
            That of another version, or a retired one. By default, the live version's.
        revision : int, optional
            The one whose slopes and biases are given. By default, the latest.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        CalibrationState
        """
        return result_of(
            self._feedback.operate("GetState", model, digest, timeout, revision=revision)
        )

    def freeze_calibration(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        """Serve one revision until it is released. Learning goes on.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        digest : str, optional
            That of another version, or a retired one. By default, the live version's.
        revision : int, optional
            The one to serve. By default, the present one.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        CalibrationState
            The state after the change.
        """
        return result_of(
            self._feedback.operate("Freeze", model, digest, timeout, revision=revision)
        )

    def release_calibration(
        self, model: str, *, digest: str | None = None, timeout: float | None = None
    ) -> CalibrationState:
        """Serve the latest revision again.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        digest : str, optional
            That of another version, or a retired one. By default, the live version's.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        CalibrationState
            The state after the change.
        """
        return result_of(self._feedback.operate("Release", model, digest, timeout))

    def accept_feedback(
        self,
        model: str,
        *,
        hold: int | None = None,
        digest: str | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        """Learn feedback that is held. This is never retried.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        hold : int, optional
            The `number` of one of `CalibrationState.holds`. By default, all of them.
        digest : str, optional
            That of another version, or a retired one. By default, the live version's.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        CalibrationState
            The state after the change.
        """
        return result_of(self._feedback.operate("Accept", model, digest, timeout, hold=hold))

    def discard_feedback(
        self,
        model: str,
        *,
        hold: int | None = None,
        digest: str | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        """Drop feedback that is held, so that its ids may be sent again. This is never retried.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        hold : int, optional
            The `number` of one of `CalibrationState.holds`. By default, all of them.
        digest : str, optional
            That of another version, or a retired one. By default, the live version's.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        CalibrationState
            The state after the change.
        """
        return result_of(self._feedback.operate("Discard", model, digest, timeout, hold=hold))

    def reset_calibration(
        self,
        model: str,
        *,
        digest: str | None = None,
        waiting: bool = False,
        timeout: float | None = None,
    ) -> CalibrationState:
        """Forget what is learned or held. Revisions and a freeze stay. This is never retried.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        digest : str, optional
            That of another version, or a retired one. By default, the live version's.
        waiting : bool
            Also drop the events that wait for the end of their label window.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        CalibrationState
            The state after the change.
        """
        return result_of(self._feedback.operate("Reset", model, digest, timeout, waiting=waiting))

    def export_calibration(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> Model:
        """Fetch the model with one revision of its calibrator, which then never changes.

        Parameters
        ----------
        model : str
            The name that the worker serves it under.
        digest : str, optional
            That of another version, or a retired one. By default, the live version's.
        revision : int, optional
            By default, the one being served.
        timeout : float, optional
            Seconds, in place of the client's.

        Returns
        -------
        Model
            For a retired version, its calibrator alone.
        """
        return result_of(self._feedback.export(model, digest, revision, timeout))
