"""The performance page, from `questions.toml` and the figures of each benchmark's last run."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.measure import HEADER, RESULTS, Figure

_PLAN = tomllib.loads(Path(__file__).with_name("questions.toml").read_text())


def benchmark_names() -> list[str]:
    return [name for question in _PLAN["question"] for name in question["rows"]]


def page() -> str:
    return "\n\n".join([_PLAN["introduction"].strip(), *map(_answer, _PLAN["question"])])


def _answer(question: dict[str, Any]) -> str:
    shown, targets, origins = [], [], {}
    for name, labels in question["rows"].items():
        kept = RESULTS / f"{name}.json"
        if not labels and not kept.exists():  # It needs a GPU.
            continue
        result = json.loads(kept.read_text())
        figures = [Figure(**figure) for figure in result["figures"]]
        shown += _chosen(figures, labels)
        targets += [figure for figure in figures if figure.target is not None]
        origins.setdefault(result["hardware"], []).append(f"`{name}`")
    met = sum(not figure.is_missed for figure in targets)
    sources = "; ".join(f"{', '.join(names)} on {where}" for where, names in origins.items())
    parts = [
        f"## {question['title']}",
        question["method"],
        "\n".join([HEADER, *(figure.row() for figure in shown)]),
        question.get("remarks", ""),
        f"*{met} of {len(targets)} targets are met. From {sources}.*",
    ]
    return "\n\n".join(part.strip() for part in parts if part)


def _chosen(figures: list[Figure], labels: dict[str, str]) -> list[Figure]:
    """The first figure that each key begins, under its label, and then every other miss."""
    chosen = {}
    for start, label in labels.items():
        found = [f for f in figures if f"{f.name} | {f.against}".startswith(start)]
        if not found:
            raise LookupError(f"no figure begins with {start!r}")
        chosen[found[0]] = replace(found[0], name=label or found[0].name)
    return [*chosen.values(), *(f for f in figures if f.is_missed and f not in chosen)]
