"""A model whose curves have a few bands each, with round edges."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calm_service.analysis.deviance import Deviance
from calm_service.analysis.evaluation import evaluate
from calm_service.analysis.rows import named_columns
from calm_service.data.coding import encode
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Feature
from calm_service.definition.terms import FeatureTerms, ModelTerms, PairTerm
from calm_service.editing.banding import BandedFeature, BandedPair, BandLimits
from calm_service.editing.refitting import BandFit, BandLoss
from calm_service.editing.revision import (
    CodedRows,
    check_has_terms,
    weights_like_the_fit,
    with_terms,
)
from calm_service.errors import InputError, ModelError
from calm_service.scoring.predictor import Predictor
from calm_service.scoring.scores import Options

# A band must explain this share of an average term's part in the score's variance. The average is
# over at least so many terms, since with few of them each band can be afforded.
_PRICE_OF_A_BAND = 2e-3
_FEWEST_TERMS = 20
# A band holds the weight of so many average rows or, where that is less, this share of all.
_FEWEST_ROWS = 20
_ENOUGH_SHARE = 0.01
# How firmly a band's value is held, in rows: to its curve's mean while it is fitted to the full
# model, and then to that fit while it is fitted to the labels.
_HELD_TO_THE_CURVE = 10
_HELD_TO_THE_MODEL = 3000


def simplified(
    parent: Predictor, X: TableLike, y: Any, max_steps: int, weights: ArrayLike | None
) -> Predictor:
    """See `Model.simplified`."""
    check_has_terms(parent)
    if isinstance(max_steps, bool) or not isinstance(max_steps, int | np.integer) or max_steps < 1:
        raise ModelError(f"max_steps is a whole number of at least 1, not {max_steps!r}")
    definition, raw = parent.definition, parent.with_calibrator(None, None)
    columns = named_columns(raw, X, len(parent.input_names) - len(raw.input_names))
    rows = CodedRows.of(raw, columns, weights_like_the_fit(parent, X, weights))
    scores = raw.score(columns, Options()).score.reshape(len(rows.X), -1).T
    if not (is_finite := np.isfinite(scores).all(axis=0)).all():
        raise InputError("its score is not finite", int(is_finite.argmin()))
    offset, exposure = (
        np.full(len(rows.X), default) if name is None else encode(columns, [Feature(name)])[:, 0]
        for name, default in ((definition.inputs.offset, 0.0), (definition.inputs.exposure, 1.0))
    )
    if not (shares := rows.shares * exposure).any():
        raise InputError("no row has both a weight and an exposure")
    loss = BandLoss(definition.link, Deviance.of(definition).power or 1.0)

    # A row matters by how fast the loss grows as its score goes wrong.
    means, odds = loss.means(scores), scores
    if loss.link == "softmax":
        odds = np.log(means.clip(1e-12)) - np.log((1 - means).clip(1e-12))
    stakes = loss.slopes(odds, means, np.broadcast_to(shares, odds.shape))[1].sum(axis=0)
    stakes /= stakes.sum()
    centred = scores - offset - ((scores - offset) * stakes).sum(axis=1, keepdims=True)
    of_a_term = float((centred**2 * stakes).sum()) / max(len(definition.term_names), _FEWEST_TERMS)
    sizes = rows.shares / min(_FEWEST_ROWS / len(rows.X), _ENOUGH_SHARE)
    limits = BandLimits(int(max_steps), _PRICE_OF_A_BAND * of_a_term, sizes)
    parts = definition.terms[0]
    features = [
        BandedFeature(definition, t.feature, rows.X, stakes, limits) for t in parts.features
    ]
    pairs = [BandedPair(definition, k, rows.X, stakes, limits) for k in range(len(parts.pairs))]

    intercepts = np.array([terms.intercept for terms in definition.terms])
    fit = BandFit([*features, *pairs], intercepts, offset, loss)
    fit.refit(means, shares, _HELD_TO_THE_CURVE)
    if y is not None:
        targets, labelled = _targets(raw, columns, y, exposure)
        if not (shares * labelled).any():
            raise InputError("every labelled row has the weight 0")
        fit.refit(targets, shares * labelled, _HELD_TO_THE_MODEL)
    terms = [
        ModelTerms(
            intercept, loss.link, [f.term(k) for f in features], [pair.term(k) for pair in pairs]
        )
        for k, intercept in enumerate(fit.intercepts.tolist())
    ]
    how = f"simplified to {max_steps} bands, fitted to {'the model' if y is None else 'labels'}"
    return with_terms(parent, [_centred(one, rows) for one in terms], how, rows)


def _targets(
    predictor: Predictor, columns: dict[str, Any], y: Any, exposure: Floats
) -> tuple[Floats, Floats]:
    """The labels by output and row, and 1 for each row that has one."""
    definition = predictor.definition
    evaluation = evaluate(predictor, columns, y, label=definition.target or "y")
    labels, labelled = np.zeros(len(exposure)), evaluation.labelled.astype(np.float64)
    labels[evaluation.labelled] = evaluation.labels
    if definition.link == "softmax":
        return np.eye(len(definition.terms))[:, labels.astype(np.intp)], labelled
    rates = np.divide(labels, exposure, out=np.zeros(len(labels)), where=exposure > 0)
    return rates[None], labelled


def _centred(terms: ModelTerms, rows: CodedRows) -> ModelTerms:
    """Each term averages zero. What a missing value takes where none was learned moves with it."""
    means = []

    def mean(term: FeatureTerms | PairTerm) -> float:
        means.append(float((term.value(rows.X) * rows.shares).sum()))
        return means[-1]

    features = [term.shifted(-mean(term)) for term in terms.features]
    pairs = [replace(pair, values=pair.values - mean(pair)) for pair in terms.pairs]
    return ModelTerms(terms.intercept + sum(means), terms.link, features, pairs)
