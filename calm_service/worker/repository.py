"""The models being served, kept in step with their files."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from grpc import StatusCode

from calm_service.errors import CalmError, ModelError, quoted
from calm_service.feedback.errors import StoreUnavailable, StoreUnusable
from calm_service.model import Model, load
from calm_service.protocol.status import Refusal
from calm_service.worker.learning import Learning
from calm_service.worker.logs import log
from calm_service.worker.model_files import Key, ModelFile, list_model_files

_PINNED = (
    "its file is gone but the route keeps it live, which a restart cannot do: put the file back, "
    "or name another version with calm route"
)


class Loaded(NamedTuple):
    """A version of a model, as it is in its file."""

    name: str
    version: int
    model: Model


class Entry(NamedTuple):
    """A version's state. One that is `loaded` and has a `reason` serves its last good contents."""

    name: str
    version: int
    loaded: Loaded | None
    """`None` where it cannot be scored with."""
    reason: str


class _Slot(NamedTuple):
    files: list[ModelFile]
    """As last tried. Empty once they have gone."""
    served: Loaded | None
    problem: str
    may_pass: bool = False
    """The problem is that the feedback store is down, so the files are tried at each look."""


class Repository:
    """Loads the models under `paths`, and gives `publish` the whole index after each look.

    Each model is attached to `learning` for as long as it is served. With a `model_name`, the
    paths hold one model, which goes by that name.
    """

    def __init__(
        self,
        paths: tuple[Path, ...],
        learning: Learning,
        publish: Callable[[Sequence[Entry]], None],
        model_name: str | None = None,
    ) -> None:
        self._paths = tuple(dict.fromkeys(paths))
        self._folders = {path for path in paths if path.is_dir()}
        self._learning = learning
        self._publish = publish
        self._model_name = model_name
        self._slots: dict[Key, _Slot] = {}
        self._unloaded: set[str] = set()
        self._warnings: set[str] = set()
        # This is a thread's lock, since a scan goes on though the call that began it is cancelled.
        self._refreshing = threading.Lock()

    def index(self) -> list[Entry]:
        """Every version, ordered by name and then version."""
        return [
            Entry(*key, None, "unloaded")
            if key[0] in self._unloaded
            else Entry(*key, slot.served, slot.problem)
            for key, slot in self._slots.items()
        ]

    async def start(self) -> None:
        """Load the models. A path that was given by name must be usable."""
        await self.refresh()
        for path in self._paths:
            path.stat()
        for slot in self._slots.values():
            is_lost = not slot.served and not slot.may_pass
            if is_lost and any(file.path in self._paths for file in slot.files):
                raise ModelError(slot.problem)

    async def follow(self, seconds: float) -> None:
        """Look for changes every so many `seconds`, until cancelled."""
        while True:
            await asyncio.sleep(seconds)
            await self.refresh()

    async def refresh(self) -> None:
        """Load the files that have changed, and publish."""
        await asyncio.to_thread(self._refresh)

    async def load(self, name: str) -> None:
        """Read the files of the model `name` now, and serve it if it was unloaded."""
        await asyncio.to_thread(self._set_unloaded, name, False)
        for entry in self.index():
            if entry.name == name and entry.reason:
                raise Refusal(StatusCode.FAILED_PRECONDITION, entry.reason)

    async def unload(self, name: str) -> None:
        """Stop serving every version of the model `name`, until `load`."""
        await asyncio.to_thread(self._set_unloaded, name, True)

    def _refresh(self) -> None:
        with self._refreshing:
            before = {slot.served for slot in self._slots.values()}
            self._slots = self._scan()
            self._publish(self.index())
            for retired in filter(None, before - {slot.served for slot in self._slots.values()}):
                self._learning.detach(retired.name, retired.model)

    def _set_unloaded(self, name: str, unloaded: bool) -> None:
        self._refresh()
        with self._refreshing:
            if all(known != name for known, _ in self._slots):
                raise Refusal(StatusCode.NOT_FOUND, f"no model is named {quoted(name)}")
            self._unloaded = self._unloaded | {name} if unloaded else self._unloaded - {name}
            self._publish(self.index())

    def _scan(self) -> dict[Key, _Slot]:
        try:
            files, misnamed = list_model_files(self._paths, self._folders, self._model_name)
        except OSError as error:
            self._warn({f"{error.filename}: {error.strerror}"})
            return self._slots
        warnings = {f"{path} is not named NAME.calm or NAME/INTEGER.calm" for path in misnamed}
        warnings |= {
            f"{file.path.parent} looks like one model's folder, but each version is served as a "
            "model: serve the folder above it, or give --model-name"
            for (name, _), (file, *_) in files.items()
            if name.isdigit() and not self._model_name and file.path.parent in self._folders
        }
        if not files:
            warnings.add(f"there is no model file in {', '.join(map(str, self._paths))}")
        self._warn(warnings)
        slots = {key: self._updated(key, found) for key, found in files.items()}
        present = {name for name, _ in slots}
        arriving = present - {name for (name, _), slot in slots.items() if slot.served}
        for key, slot in self._slots.items():
            if key in slots:
                continue
            # A file that has gone may be about to be replaced: it serves for one more scan, and
            # for as long as its successors are all bad.
            if slot.served and (slot.files or key[0] in arriving):
                slots[key] = _Slot([], slot.served, "")
            # No other version was chosen to take the requests of the one that a route makes live.
            elif key[0] in present and key[1] == self._learning.live_version(key[0]):
                slots[key] = _Slot([], slot.served, _PINNED)
                if slot.problem != _PINNED:
                    log("model kept", logging.ERROR, model=key[0], version=key[1], problem=_PINNED)
            else:
                log("model removed", model=key[0], version=key[1])
        return dict(sorted(slots.items()))

    def _updated(self, key: Key, files: list[ModelFile]) -> _Slot:
        slot = self._slots.get(key, _Slot([], None, ""))
        if slot.files == files and not slot.may_pass:
            return slot
        name, version = key
        try:
            if len(files) > 1:
                both = " and ".join(str(file.path) for file in files)
                raise ModelError(f"{both} are both version {version} of {quoted(name)}")
            model = load(files[0].path)
            self._learning.attach(name, version, model)
        except (CalmError, OSError) as error:
            if (problem := str(error)) != slot.problem or slot.files != files:
                log("model not loaded", logging.ERROR, model=name, version=version, problem=problem)
            may_pass = isinstance(error, StoreUnavailable) and not isinstance(error, StoreUnusable)
            return _Slot(files, slot.served, problem, may_pass)
        log("model loaded", model=name, version=version, digest=model.digest)
        return _Slot(files, Loaded(name, version, model), "")

    def _warn(self, warnings: set[str]) -> None:
        for warning in sorted(warnings - self._warnings):
            log("repository problem", logging.WARNING, problem=warning)
        self._warnings = warnings
