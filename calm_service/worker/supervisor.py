"""Running a worker: in this process, or as several that share its port."""

import asyncio
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from pathlib import Path

from calm_service.errors import CalmError
from calm_service.worker.exposition import serving_http
from calm_service.worker.logs import log, start_logging
from calm_service.worker.metrics import Numbers, published
from calm_service.worker.ports import reserved
from calm_service.worker.security import check_security
from calm_service.worker.server import STOP_SIGNALS, run_server
from calm_service.worker.settings import Settings

_SECONDS_BETWEEN_STARTS = 1.0
_SECONDS_TO_EXIT = 5.0


def run_worker(settings: Settings, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` is given the address."""
    check_security(settings)
    start_logging(settings.log_level)
    with reserved(settings.listen, settings.workers) as address:
        settings = replace(settings, listen=address)

        def announce() -> None:
            log("ready", address=address, workers=settings.workers)
            on_ready(address)

        if settings.workers == 1:
            asyncio.run(run_server(settings, announce))
        else:
            with tempfile.TemporaryDirectory(prefix="calm-serve-") as shared:
                _Supervisor(settings, Path(shared)).run(announce)
    log("stopped")


class _Child:
    """It says "" when it is ready, or else why it cannot start. Its pipe closes when it dies."""

    def __init__(self, settings: Settings, shared: Path, *, restarted: bool) -> None:
        # gRPC does not survive a fork.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=_run_child, args=(settings, shared, restarted, theirs)
        )
        with theirs:
            self.process.start()
        self.started = time.monotonic()
        self.ready = False
        self.problem = ""

    def listen(self) -> None:
        """Take in what it has said."""
        try:
            self.problem = self.pipe.recv()
            self.ready = not self.problem
        except EOFError:
            self.ready = False
            self.pipe.close()
            self.process.join()


class _Supervisor:
    def __init__(self, settings: Settings, shared: Path) -> None:
        self._settings = settings
        self._shared = shared
        self._children: list[_Child] = []
        self._restarts = 0
        self._serving = False
        self._stopping = False

    def run(self, announce: Callable[[], None]) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        with serving_http(self._settings.metrics_listen, self._totals, self._ready):
            try:
                self._children.extend(self._start() for _ in range(self._settings.workers))
                while not self._stopping:
                    self._watch()
                    if not self._serving and all(child.ready for child in self._children):
                        self._serving = True
                        announce()
            finally:
                self._stop()

    def _start(self) -> _Child:
        settings = replace(self._settings, metrics_listen=None)
        return _Child(settings, self._shared, restarted=self._serving)

    def _watch(self) -> None:
        speaking = wait([c.pipe for c in self._children if not c.pipe.closed], timeout=0.1)
        for index, child in enumerate(self._children):
            if child.pipe in speaking:
                child.listen()
            if self._stopping or not child.pipe.closed:
                continue
            pid, status = child.process.pid, child.process.exitcode
            if not self._serving:
                raise CalmError(child.problem or f"a worker process ended with status {status}")
            if time.monotonic() - child.started > _SECONDS_BETWEEN_STARTS:
                log("process died", logging.ERROR, child=pid, status=status, problem=child.problem)
                self._children[index] = self._start()
                self._restarts += 1

    def _stop(self) -> None:
        self._stopping = True
        allowed = self._settings.drain_delay_seconds + self._settings.grace_seconds
        deadline = time.monotonic() + allowed + _SECONDS_TO_EXIT
        for child in self._children:
            child.process.terminate()
        for child in self._children:
            child.process.join(max(deadline - time.monotonic(), 0))
            child.process.kill()

    def _totals(self) -> Numbers:
        return {**published(self._shared), ("restarts",): self._restarts}

    def _ready(self) -> bool:
        return self._serving and not self._stopping and any(c.ready for c in self._children)


def _run_child(settings: Settings, shared: Path, restarted: bool, pipe: Connection) -> None:
    def stop_with_parent() -> None:
        with suppress(EOFError, OSError):
            pipe.recv()
        os.kill(os.getpid(), signal.SIGTERM)

    start_logging(settings.log_level)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        asyncio.run(run_server(settings, lambda: pipe.send(""), shared, restarted=restarted))
    except (CalmError, OSError) as error:
        pipe.send(str(error))
        sys.exit(1)
