"""Blocking calls with deadlines and retries, and streams that resume."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from queue import SimpleQueue
from typing import Any, Self

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from calm_service.client.endpoint import (
    ENDING_SECONDS,
    Endpoint,
    Job,
    Parse,
    reply_parser,
    single_job,
)
from calm_service.client.failures import Attempts, RemoteError, failure

_WATCH_SECONDS = 0.05


class Connection(Endpoint):
    _library = grpc

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(
        self,
        method: MethodDescriptor,
        request: Message,
        timeout: float | None = None,
        *,
        retry: bool = True,
    ) -> Any:
        attempts = self._attempts(timeout, retry=retry)
        return reply_parser(method)(self._send(method, request.SerializeToString(), attempts))

    def _stream(
        self, method: MethodDescriptor, requests: Iterable[Message], timeout: float | None = None
    ) -> Iterator[Any]:
        """The reply to each request, once and in order."""
        jobs = map(single_job, requests)
        for _, (reply,) in self._exchange(method, jobs, reply_parser(method), timeout):
            yield reply

    def _send(self, method: MethodDescriptor, request: bytes, attempts: Attempts) -> bytes:
        while True:
            try:
                reply: bytes = self._stub(method)(request, attempts.seconds_left, self._metadata)
                return reply
            except grpc.RpcError as error:
                time.sleep(attempts.pause_after(failure(error, self._address)))

    def _exchange(
        self,
        method: MethodDescriptor,
        jobs: Iterable[Job],
        parse: Parse,
        timeout: float | None,
        in_flight: int = 4,
    ) -> Generator[tuple[Job, list[Any]], None, None]:
        """Each job with its replies. A stream that breaks resumes at the first unanswered job."""
        with closing(_Stream(self._stub(method), self._metadata, jobs, in_flight)) as stream:
            while job := stream.next_job():
                attempts = self._attempts(timeout)
                while True:
                    try:
                        replies = [parse(self._read(stream, attempts)) for _ in range(job.length)]
                        break
                    except RemoteError as error:
                        stream.hang_up()
                        time.sleep(attempts.pause_after(error))
                stream.finish_job()
                yield job, replies
            stream.end()

    def _read(self, stream: "_Stream", attempts: Attempts) -> bytes:
        try:
            return stream.read(attempts.deadline)
        except StopIteration:
            raise self._cut_short() from None
        except grpc.RpcError as error:
            late = attempts.seconds_left <= 0
            raise (self._too_late() if late else failure(error, self._address)) from None


class _Stream:
    """Jobs are drawn in a thread of their own, so that a slow source holds no reply back."""

    def __init__(self, stub: Any, metadata: Any, jobs: Iterable[Job], in_flight: int) -> None:
        self._stub = stub
        self._metadata = metadata
        self._call: Any = None
        self._deadline: float | None = None
        self._closed = threading.Event()
        self._room = threading.Semaphore(in_flight - 1)
        self._drawn: SimpleQueue[Job | BaseException | None] = SimpleQueue()
        # The lock keeps the outbox in step with the unanswered jobs when a call is opened.
        self._lock = threading.Lock()
        self._unanswered: deque[Job] = deque()
        self._outbox: SimpleQueue[Job | None] = SimpleQueue()
        threading.Thread(target=self._draw, args=[jobs], daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    def next_job(self) -> Job | None:
        """The oldest unanswered job. An error from the source comes in its turn."""
        job = self._drawn.get()
        if isinstance(job, BaseException):
            raise job
        return job

    def finish_job(self) -> None:
        self._unanswered.popleft()
        self._room.release()

    def read(self, deadline: float) -> bytes:
        if self._call is None:
            with self._lock:
                self._outbox = SimpleQueue()
                jobs = chain(list(self._unanswered), iter(self._outbox.get, None))
            requests = (request for job in jobs for request in job.requests)
            self._call = self._stub(requests, metadata=self._metadata)
        self._deadline = deadline
        try:
            reply: bytes = next(self._call)
            return reply
        finally:
            self._deadline = None

    def end(self) -> None:
        """Let the call end well: a proxy would count a cancelled one as a failure."""
        if self._call is not None:
            self._outbox.put(None)
            with suppress(StopIteration, grpc.RpcError):
                self.read(time.monotonic() + ENDING_SECONDS)

    def hang_up(self) -> None:
        call, self._call = self._call, None
        if call is not None:
            call.cancel()
        self._outbox.put(None)

    def close(self) -> None:
        self._closed.set()
        self._room.release()
        self.hang_up()

    def _draw(self, jobs: Iterable[Job]) -> None:
        try:
            for job in jobs:
                with self._lock:
                    self._unanswered.append(job)
                    self._outbox.put(job)
                self._drawn.put(job)
                self._room.acquire()
                if self._closed.is_set():
                    return
            self._drawn.put(None)
        except BaseException as error:
            self._drawn.put(error)

    def _watch(self) -> None:
        """gRPC has deadlines for whole calls only, so a call is cancelled when a read is late."""
        while not self._closed.wait(_WATCH_SECONDS):
            call, deadline = self._call, self._deadline
            if call is not None and deadline is not None and time.monotonic() > deadline:
                call.cancel()
