"""What every protocol's service is built on: find a model, admit a batch, score it, count it."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from grpc import StatusCode

from calm_service.errors import CalmError
from calm_service.scoring.scores import Scores
from calm_service.wire.batch import Batch, Options
from calm_service.wire.limits import WorkerLimits
from calm_service.wire.status import Refusal
from calm_service.worker.admission import SMALL_BYTES, Admission, Call, too_large
from calm_service.worker.metrics import Metrics
from calm_service.worker.repository import Repository, Served

T = TypeVar("T")

# A hand-over to a thread costs a good share of a batch that takes about a millisecond. So such
# a batch is scored on the event loop, as long as few other calls could be kept waiting.
_BRIEF_BYTES = 2 << 20
_FEW_CALLS = 2


class Core:
    def __init__(self, repository: Repository, limits: WorkerLimits, metrics: Metrics) -> None:
        self.repository = repository
        self.limits = limits
        self.metrics = metrics
        self.admission = Admission(limits)
        self.ready = False
        self._threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "calm-score")

    async def score(
        self,
        call: Call,
        served: Served,
        batch: Batch,
        options: Options,
        encode: Callable[[Scores], T],
    ) -> T:
        """Score `batch` and `encode` the reply, or refuse it before any of that work is done."""
        started, model = time.perf_counter(), served.model

        def work() -> tuple[Scores, T]:
            scores = model.score_batch(
                batch.read(model),
                contributions=options.contributions,
                reasons=options.reasons,
                direction=options.direction,
                strict=options.strict,
            )
            return scores, encode(scores)

        try:
            if served.warning and options.strict:
                raise Refusal(StatusCode.UNAVAILABLE, served.warning)
            size = self._admit(call, batch, options, len(model.schema))
            if size <= SMALL_BYTES or (
                size <= _BRIEF_BYTES and self.admission.open_calls <= _FEW_CALLS
            ):
                scores, reply = work()
            else:
                # Cancelling the call cancels this future, which takes it off the queue.
                loop = asyncio.get_running_loop()
                scores, reply = await loop.run_in_executor(self._threads, work)
        except CalmError:
            self.metrics.count_failure(served, time.perf_counter() - started)
            raise
        self.metrics.count_batch(served, scores, time.perf_counter() - started)
        return reply

    def _admit(self, call: Call, batch: Batch, options: Options, features: int) -> int:
        """Hold the batch's memory, and give the size of its work in bytes."""
        limits = self.limits
        reply = batch.rows * (options.reply_bytes_per_row(features) + batch.label_bytes)
        if batch.rows > limits.max_rows:
            raise too_large("the batch", batch.rows, limits.max_rows, "rows")
        if batch.size > limits.max_decoded_bytes:
            raise too_large("the decoded batch", batch.size, limits.max_decoded_bytes)
        if reply > limits.max_message_bytes:
            raise too_large("the reply", reply, limits.max_message_bytes)
        if call.context.time_remaining() == 0:
            raise Refusal(StatusCode.DEADLINE_EXCEEDED, "the deadline passed before scoring began")
        # The reply exists twice, as arrays and as a message.
        call.hold(call.received + batch.size + 2 * reply)
        return max(batch.size, 8 * batch.rows * features) + reply
