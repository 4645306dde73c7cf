"""The models being served, kept in step with their files."""

import asyncio
import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from grpc import StatusCode

from calm_service.errors import CalmError, ModelError, quoted
from calm_service.scoring.model import Model, load
from calm_service.wire.status import Refusal
from calm_service.worker.learning import Learning
from calm_service.worker.logs import log
from calm_service.worker.model_files import Key, ModelFile, list_model_files


class Served(NamedTuple):
    name: str
    version: int
    model: Model
    checksum: str = ""
    """Of the model with the calibrator in its file, which the digest leaves out."""
    warning: str = ""
    """For every reply: why its scores may not be those that other replicas give."""


class Entry(NamedTuple):
    """A version's state. One that is ready and has a `reason` serves its last good contents."""

    name: str
    version: int
    ready: bool
    reason: str


class _Slot(NamedTuple):
    files: list[ModelFile]
    """As last tried. Empty once they have gone."""
    served: Served | None
    problem: str


class Repository:
    """Requests see one immutable table of models, which a refresh replaces in one step.

    `shared` is a folder through which the processes of one worker agree: it marks the unloaded
    models, and keeps each good one for a process that starts while its file is bad.
    """

    def __init__(
        self, paths: tuple[Path, ...], poll_seconds: float, shared: Path | None, learning: Learning
    ) -> None:
        self._paths = tuple(dict.fromkeys(paths))
        self._folders = {path for path in paths if path.is_dir()}
        self._poll_seconds = poll_seconds
        self._shared = shared
        self._learning = learning
        self._slots: dict[Key, _Slot] = {}
        self._unloaded: set[str] = set()
        self._models: dict[tuple[str, int | None], Served] = {}
        self._warnings: set[str] = set()
        self._refreshing = asyncio.Lock()

    def find(self, name: str, version: int | None = None) -> Served:
        """That version, or the newest, with its live calibrator.

        A name is only ever a key here, never part of a path.
        """
        if served := self._models.get((name, version)):
            warning = self._learning.warning(name, served.model)
            current = self._learning.current(name, served.model)
            return Served(name, served.version, current, served.checksum, warning)
        if (name, None) in self._models:
            raise Refusal(StatusCode.NOT_FOUND, f"{quoted(name)} has no version {version}")
        for entry in self.index():
            if entry.name == name:
                raise Refusal(StatusCode.NOT_FOUND, f"{quoted(name)} is not ready: {entry.reason}")
        known = ", ".join(quoted(n) for n, v in self._models if v is None) or "none"
        raise Refusal(StatusCode.NOT_FOUND, f"no model is named {quoted(name)}; there are: {known}")

    def served(self) -> list[Served]:
        return [served for (_, version), served in self._models.items() if version is not None]

    def index(self) -> list[Entry]:
        return [
            Entry(*key, key in self._models, "unloaded" if key[0] in self._unloaded else s.problem)
            for key, s in self._slots.items()
        ]

    async def start(self, *, strict: bool) -> None:
        """Load the models. When `strict`, a path that was given by name must be usable."""
        await self.refresh()
        if not strict:
            return
        for path in self._paths:
            path.stat()
        for slot in self._slots.values():
            if not slot.served and any(file.path in self._paths for file in slot.files):
                raise ModelError(slot.problem)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(self._poll_seconds)
            await self.refresh()

    async def refresh(self) -> None:
        async with self._refreshing:
            before = {slot.served for slot in self._slots.values()}
            self._slots, self._unloaded = await asyncio.to_thread(self._scan)
            models: dict[tuple[str, int | None], Served] = {}
            for (name, version), slot in self._slots.items():
                if slot.served and name not in self._unloaded:
                    models[name, version] = models[name, None] = slot.served
            self._models = models
            for retired in filter(None, before - {slot.served for slot in self._slots.values()}):
                self._learning.detach(retired.name, retired.model)

    async def load(self, name: str) -> None:
        """Read the model's files now, and serve it if it was unloaded."""
        await self._set_unloaded(name, False)
        for entry in self.index():
            if entry.name == name and entry.reason:
                raise Refusal(StatusCode.FAILED_PRECONDITION, entry.reason)

    async def unload(self, name: str) -> None:
        """Stop serving every version of the model, until `load`."""
        await self._set_unloaded(name, True)

    async def _set_unloaded(self, name: str, unloaded: bool) -> None:
        await self.refresh()
        async with self._refreshing:
            if all(known != name for known, _ in self._slots):
                raise Refusal(StatusCode.NOT_FOUND, f"no model is named {quoted(name)}")
            self._unloaded = self._unloaded | {name} if unloaded else self._unloaded - {name}
            if mark := self._shared_file("unloaded", name):
                mark.touch() if unloaded else mark.unlink(missing_ok=True)
        await self.refresh()
        if self._shared:
            await asyncio.sleep(2 * self._poll_seconds)  # for the other processes to see it

    def _scan(self) -> tuple[dict[Key, _Slot], set[str]]:
        try:
            files, misnamed = list_model_files(self._paths, self._folders)
        except OSError as error:
            self._warn({f"{error.filename}: {error.strerror}"})
            return self._slots, self._unloaded
        warnings = {f"{path} is not named NAME.calm or NAME/INTEGER.calm" for path in misnamed}
        if not files:
            warnings.add(f"there is no model file in {', '.join(map(str, self._paths))}")
        self._warn(warnings)
        slots = {key: self._updated(key, found) for key, found in files.items()}
        arriving = {name for name, _ in slots}
        arriving -= {name for (name, _), slot in slots.items() if slot.served}
        for key, slot in self._slots.items():
            if key in slots:
                continue
            # A file that has gone may be about to be replaced: it serves for one more scan, and
            # for as long as its successors are all bad.
            if slot.served and (slot.files or key[0] in arriving):
                slots[key] = _Slot([], slot.served, "")
            else:
                log("model removed", model=key[0], version=key[1])
                if copy := self._shared_file("good", key):
                    copy.unlink(missing_ok=True)
        unloaded = self._unloaded
        if self._shared:
            marks = {name: self._shared_file("unloaded", name) for name, _ in slots}
            unloaded = {name for name, mark in marks.items() if mark and mark.exists()}
        return dict(sorted(slots.items())), unloaded

    def _updated(self, key: Key, files: list[ModelFile]) -> _Slot:
        slot = self._slots.get(key, _Slot([], None, ""))
        if slot.files == files:
            return slot
        name, version = key
        copy = self._shared_file("good", key)
        try:
            if len(files) > 1:
                both = " and ".join(str(file.path) for file in files)
                raise ModelError(f"{both} are both version {version} of {quoted(name)}")
            served = self._opened(key, files[0].path)
        except (CalmError, OSError) as error:
            log("model not loaded", logging.ERROR, model=name, version=version, problem=str(error))
            with suppress(CalmError, OSError):
                slot = slot._replace(served=self._opened(key, copy) if copy else slot.served)
            return _Slot(files, slot.served, str(error))
        if copy:
            with suppress(OSError):
                served.model.save(copy)
        log("model loaded", model=name, version=version, digest=served.model.digest)
        return _Slot(files, served, "")

    def _opened(self, key: Key, path: Path) -> Served:
        model = load(path)
        self._learning.attach(*key, model)
        return Served(*key, model, model._checksum())

    def _shared_file(self, kind: str, key: object) -> Path | None:
        if self._shared is None:
            return None
        return self._shared / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()}"

    def _warn(self, warnings: set[str]) -> None:
        for warning in sorted(warnings - self._warnings):
            log("repository problem", logging.WARNING, problem=warning)
        self._warnings = warnings
