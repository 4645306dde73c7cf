"""What a fitted model records of how it was made."""

import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from numbers import Number
from typing import Any

import numpy as np

from calm_service.definition.provenance import Provenance
from calm_service.engine.data.training import TrainingData


def provenance_of(
    data: TrainingData, settings: Mapping[str, str], held_out: Mapping[str, float]
) -> Provenance:
    """The record of a fit of `data` by this release."""
    return Provenance(_release(), settings, len(data.X), _table_hash(data), held_out)


@cache
def _release() -> str:
    return version("calm-service")


def _table_hash(data: TrainingData) -> str:
    """The SHA-256 of the schema, the coded rows, the target, the weights and any offsets."""
    described = [(feature.name, feature.levels) for feature in data.schema]
    digest = hashlib.sha256(repr(described).encode())
    for column in (*data.X.T, data.y if data.target else None, data.weights):
        digest.update(b"none" if column is None else np.ascontiguousarray(column, "<f8").data)
    if data.target and data.target.offsets is not None:
        digest.update(np.ascontiguousarray(data.target.offsets, "<f8").data)
    return digest.hexdigest()


def setting_in_words(value: Any) -> str:
    """A parameter as text. An object is named by its class, since its `repr` could hold rows,
    or an address that differs from run to run."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, str | Number):
        return str(value)
    if isinstance(value, Mapping):
        entries = (f"{setting_in_words(k)}: {setting_in_words(v)}" for k, v in value.items())
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        words = list(map(setting_in_words, value))
        return "[" + ", ".join(words if isinstance(value, list | tuple) else sorted(words)) + "]"
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
