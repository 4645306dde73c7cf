"""Folders in which a log, and not the listing, says which files hold the table's rows."""

import json
import re
from collections.abc import Sequence
from typing import Any

DELTA = "a Delta table"
_SIGNS = {
    "_delta_log": DELTA,
    r"\.hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "_versions": "a Lance dataset",
    r"(delete_)?delta_[0-9]{7,}_[0-9]{7,}(_.*)?|base_[0-9]{7,}(_v[0-9]+)?": "a Hive ACID table",
    r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet": "a DuckLake table",
}
_SIGN = re.compile("|".join(f"(?P<sign{i}>{sign})" for i, sign in enumerate(_SIGNS)))
_TRANSACTION = re.compile(r"-tid-([0-9]+)-")


def logged_kind(filesystem: Any, entries: Sequence[Any]) -> str | None:
    """What a folder with these entries is, in words, if it has such a log."""
    from pyarrow import fs

    named = {entry.base_name: entry for entry in entries}
    if "_delta_log" in named:  # It may have other formats' logs too, for their readers.
        return DELTA
    for name in named:
        if found := _SIGN.fullmatch(name):
            return list(_SIGNS.values())[int(str(found.lastgroup).removeprefix("sign"))]
    if named.keys() >= {"snapshot", "manifest", "schema"}:
        return "a Paimon table"
    if "metadata" in named and not named["metadata"].is_file:
        logs = filesystem.get_file_info(fs.FileSelector(named["metadata"].path))
        if any(".metadata.json" in log.base_name for log in logs):
            return "an Iceberg table"
    return None


def committed(filesystem: Any, entries: Sequence[Any]) -> list[Any]:
    """`entries`, less the files that Databricks's markers say are replaced or unfinished."""
    started, finished, removed = set(), set(), set()
    for entry in entries:
        if entry.base_name.startswith("_started_"):
            started.add(entry.base_name.removeprefix("_started_"))
        elif entry.base_name.startswith("_committed_"):
            finished.add(entry.base_name.removeprefix("_committed_"))
            with filesystem.open_input_stream(entry.path) as marker:
                removed.update(json.loads(marker.read() or b"{}").get("removed", ()))
    unfinished = started - finished
    return [
        entry
        for entry in entries
        if entry.base_name not in removed
        and unfinished.isdisjoint(_TRANSACTION.findall(entry.base_name))
    ]
