"""A copy on this machine of the revision being served, for a start while the store is down."""

import hashlib
import json
from base64 import b64decode, b64encode
from pathlib import Path

from google.protobuf.message import DecodeError

from calm_service.calibration.base import BaseCalibrator
from calm_service.errors import ModelError
from calm_service.feedback.ledger import LedgerKey
from calm_service.feedback.location import state_folder
from calm_service.format.calibrators import from_message, to_message
from calm_service.format.file import atomic_write
from calm_service.generated import calibrator_pb2 as pb


class LastServed:
    """The copy for the ledger `key` of the store whose `Database.identity` is `store`."""

    def __init__(self, store: str, key: LedgerKey) -> None:
        name = hashlib.sha256(json.dumps([store, *key]).encode()).hexdigest()[:32]
        self._path: Path = state_folder() / "served" / f"{name}.json"

    def write(self, number: int, calibrator: BaseCalibrator) -> None:
        """Keep this revision. After an `OSError` there is no copy, rather than an older one."""
        message = b64encode(to_message(calibrator).SerializeToString()).decode()
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_write(self._path) as temporary:
                temporary.write_text(json.dumps({"revision": number, "calibrator": message}))
        except OSError:
            self._path.unlink(missing_ok=True)
            raise

    def read(self) -> tuple[int, BaseCalibrator] | None:
        """The revision's number and calibrator, if there is a sound copy."""
        try:
            kept = json.loads(self._path.read_text())
            message = pb.Calibrator.FromString(b64decode(kept["calibrator"]))
            return int(kept["revision"]), from_message(message)
        except (OSError, ValueError, KeyError, TypeError, DecodeError, ModelError):
            return None
