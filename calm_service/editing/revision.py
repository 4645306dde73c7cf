"""A model with new terms, and what becomes of all that was measured on the old ones."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calm_service.data.coding import encode
from calm_service.data.columns import TableLike, column_names, folded
from calm_service.definition.arrays import Floats
from calm_service.definition.definition import Definition
from calm_service.definition.monotone import is_monotone
from calm_service.definition.provenance import Provenance
from calm_service.definition.schema import Feature
from calm_service.definition.summary import Summary
from calm_service.definition.terms import ModelTerms
from calm_service.editing.statistics import carried_summary
from calm_service.errors import InputError, ModelError, quoted
from calm_service.scoring.checks import row_shares
from calm_service.scoring.predictor import Predictor, summarize


class CodedRows(NamedTuple):
    """Rows to measure a model on, and their shares, which sum to 1."""

    X: Floats
    shares: Floats

    @classmethod
    def of(cls, predictor: Predictor, X: TableLike, weights: ArrayLike | None) -> "CodedRows":
        schema = predictor.definition.schema
        coded = encode(X, schema, len(predictor.input_names) - len(schema))
        return cls(coded, row_shares(len(coded), weights))


def check_has_terms(predictor: Predictor) -> None:
    if predictor.definition.logit_source is not None:
        raise ModelError("a calibrator alone has no curves")


def weight_column(definition: Definition) -> str | None:
    """The column of the fit's weights: empty if it had no name, and `None` if there were none."""
    return definition.provenance.settings.get("sample_weight") if definition.provenance else None


def weights_like_the_fit(
    parent: Predictor, X: TableLike, weights: ArrayLike | None
) -> ArrayLike | None:
    """The given `weights` or, after a weighted fit, its column of `X`. Without any, a refit or a
    summary would undo the weighting."""
    if weights is not None or (name := weight_column(parent.definition)) is None:
        return weights
    if name and folded(name) in map(folded, column_names(X) or ()):
        return encode(X, [Feature(name)])[:, 0]
    by = f" by {quoted(name)}" if name else ""
    raise InputError(f"the model's fit was weighted{by}: give weights, which may all be 1")


def with_terms(
    parent: Predictor, terms: Sequence[ModelTerms], how: str, rows: CodedRows | None = None
) -> Predictor:
    """`parent` with other `terms`, summarized on `rows` if there are any.

    `how` says what was done, for the provenance.
    """
    old = parent.definition
    terms = _with_constraints_that_hold(old, terms)
    definition = replace(old, terms=tuple(terms), summary=None, baseline=None)
    if Predictor(definition).digest == parent.digest:
        summary = _measured(parent, definition, rows) if rows else old.summary
        same = Predictor(replace(definition, summary=summary, baseline=old.baseline))
        return same.with_calibrator(parent.calibrator, parent.calibrate_by)
    if parent.calibrator is not None:
        _warn("the calibrator was fitted to the old scores, so it is left out: calibrate again")
    if old.baseline is not None:
        _warn("the baseline was measured on the old curves, so it is left out: set it again")
    summary = _measured(parent, definition, rows) if rows else carried_summary(parent, definition)
    if summary is not None:
        how += f"; measured on {len(rows.X):,} rows" if rows else "; its statistics are estimated"
    provenance = edited_from(old.provenance, parent.digest, how)
    return Predictor(replace(definition, summary=summary, provenance=provenance))


def _measured(parent: Predictor, definition: Definition, rows: CodedRows) -> Summary:
    """Contributions are measured on `rows`, but drift is still from the training rows."""
    new, old = summarize(definition, *rows), parent.summary
    if old is None:
        return new
    pairs = list(zip(old.features, new.features, strict=True))
    if old.rows == new.rows and all(
        np.array_equal(a.edges, b.edges) and np.allclose(a.histogram, b.histogram, 0, 1e-9)
        for a, b in pairs
    ):
        return new
    features, before = [], parent.definition.terms[0].features
    for (was, now), term in zip(pairs, definition.terms[0].features, strict=True):
        regions = (was if term.leaves == before[term.feature].leaves else now).region_shares
        features.append(replace(was, importance=now.importance, region_shares=regions))
    scores = old.scores if Predictor(definition).digest == parent.digest else ()
    return replace(new, rows=old.rows, features=tuple(features), scores=scores)


def edited_from(provenance: Provenance | None, digest: str, how: str) -> Provenance:
    """The fit's settings stay, since they name its loss. Its held-out scores no longer hold."""
    provenance = provenance or Provenance()
    steps = filter(None, (provenance.settings.get("edits"), how))
    return replace(
        provenance,
        release=version("calm-service"),
        settings={**provenance.settings, "edits": ". Then ".join(steps)},
        held_out={},
        parent_digest=digest,
    )


def _with_constraints_that_hold(old: Definition, terms: Sequence[ModelTerms]) -> list[ModelTerms]:
    directions = [term.monotone for term in terms[0].features]
    for j, direction in enumerate(directions):
        if direction and not all(is_monotone(one, j, direction) for one in terms):
            way = "rises" if direction > 0 else "falls"
            name = quoted(old.feature_names[j])
            _warn(f"the score no longer only {way} with {name}, so that constraint is dropped")
            directions[j] = 0
    return [one.constrained(directions) for one in terms]


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)
