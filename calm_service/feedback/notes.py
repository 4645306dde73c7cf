"""Small texts that are kept with a ledger, among them the state of its guard."""

import json
from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from calm_service.calibration.dependence import Dependence
from calm_service.calibration.evidence import Evidence
from calm_service.calibration.guard import Alarm, Guard
from calm_service.calibration.holds import Hold
from calm_service.feedback.database import Database
from calm_service.feedback.ledger import Ledger

_GUARD = "guard"


def read_note(database: Database, ledger: Ledger, name: str) -> str | None:
    """The text that was last written under `name`, if any was."""
    query = "SELECT note FROM calm_notes WHERE ledger = ? AND name = ?"
    return next((note for (note,) in database.run(query, ledger.id, name).fetchall()), None)


def write_note(database: Database, ledger: Ledger, name: str, note: str) -> None:
    """Keep `note` under `name`, in place of an earlier one."""
    database.run(
        "INSERT INTO calm_notes VALUES (?, ?, ?)"
        " ON CONFLICT (ledger, name) DO UPDATE SET note = excluded.note",
        *(ledger.id, name, note),
    )


def read_guard(database: Database, ledger: Ledger) -> Guard:
    """The ledger's guard, or a new one."""
    if (note := read_note(database, ledger, _GUARD)) is None:
        return Guard()
    state = json.loads(note)
    return Guard(
        runs=list(map(_hold, state["runs"])),
        watches={code: _evidence(text) for code, text in state["watches"]},
        alarms={code: Alarm(*map(_hold, holds)) for code, *holds in state["alarms"]},
        closed=list(map(_hold, state["closed"])),
        dependence=Dependence(**state["dependence"]),
        corrected=state["corrected"],
        last_number=state["last_number"],
    )


def write_guard(database: Database, ledger: Ledger, guard: Guard) -> None:
    """Store the ledger's guard as JSON, with evidence as little-endian doubles in base64."""
    state = {
        "runs": list(map(vars, guard.runs)),
        "watches": list(guard.watches.items()),
        "alarms": [(code, vars(a.suspect), vars(a.trial)) for code, a in guard.alarms.items()],
        "closed": list(map(vars, guard.closed)),
        "dependence": vars(guard.dependence),
        "corrected": guard.corrected,
        "last_number": guard.last_number,
    }
    write_note(database, ledger, _GUARD, json.dumps(state, default=_text))


def _hold(fields: dict[str, Any]) -> Hold:
    for name in ("held", "lead", "context"):
        fields[name] = _evidence(fields[name])
    return Hold(**fields)


def _text(evidence: Evidence) -> str:
    return b64encode(evidence.astype("<f8", copy=False).tobytes()).decode()


def _evidence(text: str) -> Evidence:
    return np.frombuffer(b64decode(text), "<f8")
