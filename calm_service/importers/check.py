"""Comparing an imported model with its original."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from calm_service.data.coding import encode
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Feature
from calm_service.errors import InputError, InputWarning, ModelError, quoted
from calm_service.model import Model

TOLERANCE = 1e-9


@dataclass(frozen=True)
class Answers:
    """What the original says of the `rows` that it accepts.

    `outputs` are its scores after the link: values, or probabilities.
    """

    rows: NDArray[np.intp]
    outputs: Floats
    term_values: Floats | None


class Original(Protocol):
    """A peer's fitted model, and ours made from it."""

    model: Model

    def own_rows(self) -> dict[str, NDArray[Any]]:
        """A table that reaches the model's curves, for when the user has none."""

    def answers(self, X: TableLike, coded: Floats) -> Answers:
        """Ask the original about the table `X`, which our model reads as `coded`."""


def check(original: Original, X: TableLike) -> None:
    """Raise a `ModelError` unless the two agree on `X`."""
    model = original.model
    coded = encode(X, model.inputs)[:, : len(model.schema)]
    if not len(coded):
        raise InputError("the table to check on has no rows")
    try:
        theirs = original.answers(X, coded)
    except (ValueError, TypeError) as error:
        raise InputError(f"the original cannot score the table to check on: {error}") from error
    if skipped := len(coded) - len(theirs.rows):
        warnings.warn(
            f"{skipped} of {len(coded)} rows were not compared: "
            "the original does not accept their missing, infinite or unseen values",
            InputWarning,
            stacklevel=4,
        )

    ours = model.score_batch(X, term_values=True)
    scale = float(np.abs(ours.score[theirs.rows]).max())
    if theirs.term_values is not None and ours.term_values is not None:
        scale = max(scale, float(np.abs(theirs.term_values).max()))
        for t, name in enumerate(model.term_names):
            mine, wanted = ours.term_values[:, t], theirs.term_values[:, t]
            _compare(f"the term {quoted(name)}", theirs.rows, mine, wanted, scale)
    if model.link == "log":
        _compare("the prediction", theirs.rows, ours.prediction, theirs.outputs, theirs.outputs)
    elif model.link != "identity" and ours.probability is not None:
        _compare("the probability", theirs.rows, ours.probability, theirs.outputs, 1.0)
    else:
        _compare("the score", theirs.rows, ours.score, theirs.outputs, scale)


def level_positions(feature: Feature, coded: Floats) -> NDArray[np.intp]:
    """Each coded value's index in `feature.levels`, or −1 for a missing or unseen one."""
    position = {code: index for index, code in enumerate(feature.codes.tolist())}
    present, inverse = np.unique(coded, return_inverse=True)
    return np.array([position.get(code, -1) for code in present.tolist()], dtype=np.intp)[inverse]


def objects(values: Sequence[Any]) -> NDArray[np.object_]:
    """A column of `values` as they are: `np.array` would bring them to one type."""
    return np.fromiter(values, dtype=object, count=len(values))


def _compare(what: str, rows: NDArray[np.intp], ours: Floats, theirs: Floats, scale: Any) -> None:
    agrees = np.abs(ours[rows] - theirs) <= TOLERANCE * scale
    differs = ~np.asarray(agrees).reshape(len(rows), -1).all(axis=1)
    if differs.any():
        first = int(differs.argmax())
        raise ModelError(
            f"cannot reproduce {what}: it differs on {differs.sum()} of {len(rows)} rows; on row "
            f"{rows[first]} the original gives {theirs[first]} and the import {ours[rows[first]]}"
        )
