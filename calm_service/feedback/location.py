"""Which database `--state` stands for, and which one is used without it."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from calm_service.feedback.backends.postgres import PostgreSQL
from calm_service.feedback.backends.sqlite import SQLite
from calm_service.feedback.database import Database
from calm_service.feedback.errors import StoreUnusable

# A store of this name, in the working folder or beside the models, is used where it lies.
_LOCAL_STORE = "calm-state.sqlite"
_SETTING = re.compile(
    r"(^|[\s;&?])(host|hostaddr|port|dbname|user|password|pwd|service|sslmode)\s*=", re.IGNORECASE
)
_OTHER_ADDRESS = re.compile(r"://|:.*@", re.DOTALL)


def database_at(state: str) -> Database:
    """The database of a file's path, or of a PostgreSQL address in either of libpq's forms.

    Nothing is opened yet. Whatever may hold a password is neither taken for a path nor repeated.
    """
    # An address that comes from a secret's file ends with a newline.
    state = state.strip()
    if state.startswith(("postgresql://", "postgres://")) or _SETTING.search(state):
        return PostgreSQL(state)
    if not state or _OTHER_ADDRESS.search(state):
        raise StoreUnusable("--state must be the path of a SQLite file, or a postgresql:// URL")
    if not Path(state).parent.is_dir():
        raise StoreUnusable(f"the folder of --state, {Path(state).parent}, does not exist")
    return SQLite(state)


def state_folder() -> Path:
    """Where this user's workers keep what must outlast them."""
    home = os.getenv("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "calm-service")


class DefaultStore(SQLite):
    """The SQLite file that these models had before, wherever the worker was started from.

    A new one is made in the user's state folder, since the models' own may be read-only or on a
    network. Links there lead to it from each folder of models. One also leads from the working
    folder, for when the models have moved.

    Parameters
    ----------
    paths : iterable of Path
        The model files and folders that the worker serves.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self._home = state_folder()
        folders = [(path if path.is_dir() else path.parent).resolve() for path in paths]
        self._folders = [*folders, Path.cwd()]
        self._found = (
            _existing([Path(_LOCAL_STORE), *map(self._link, folders)])
            or _existing(folder / _LOCAL_STORE for folder in folders)
            or _existing([self._link(Path.cwd())])
        )
        new = self._home / f"{self._link(self._folders[0]).name}.sqlite"
        super().__init__(str(self._found[0] if self._found else new))

    def connect(self) -> None:
        """Open the file, and leave the links by which the next worker finds it."""
        if len(self._found) > 1:
            stores = " and ".join(map(str, self._found))
            raise StoreUnusable(f"{stores} may each hold the feedback: choose with --state")
        try:
            (self._home / "folders").mkdir(parents=True, exist_ok=True)
            self._home.chmod(0o700)
            for link in map(self._link, self._folders):
                if not link.exists():
                    link.unlink(missing_ok=True)
                    with suppress(FileExistsError):
                        link.symlink_to(self.name)
        except OSError as error:
            if not self._found:
                reason = f"no feedback store can be made in {self._home} ({error.strerror})"
                raise StoreUnusable(f"{reason}: name one with --state") from None
        super().connect()

    def _link(self, folder: Path) -> Path:
        mark = hashlib.sha256(bytes(folder)).hexdigest()[:16]
        return self._home / "folders" / f"{folder.name[:40]}-{mark}"


def _existing(paths: Iterable[Path]) -> list[Path]:
    # Unlike Path.is_file, this does not raise for a home folder that is closed to us.
    return list(dict.fromkeys(path.resolve() for path in paths if os.path.isfile(path)))  # noqa: PTH113
