"""Models fitted with calm-additive or interpret, read from their attributes and then checked."""

from collections.abc import Callable
from typing import Any

from calm_service.errors import ModelError
from calm_service.importers.booleans import with_booleans_of
from calm_service.importers.calm_additive import CalmAdditive
from calm_service.importers.check import Original, check
from calm_service.importers.interpret import Ebm
from calm_service.scoring.model import Model
from calm_service.tables.columns import TableLike


def import_model(fitted: Any, *, check_on: TableLike = None) -> Model:
    """The `Model` that scores as `fitted` does, which is left unchanged.

    `fitted` is a calm-additive estimator, or one of interpret's EBMs without pair terms.
    The result is always compared with it: on its training rows, or on each of an EBM's bins.
    `check_on` is a further table to compare on, in your own values and not in category codes.
    What cannot be reproduced to 1e-9 raises a `ModelError` that names the term.
    """
    original = read_original(fitted)
    return original.model if check_on is None else checked_on(original, check_on)


def checked_on(original: Original, X: TableLike) -> Model:
    """The imported model, once it has agreed with the original on `X`."""
    check(original, X)
    return with_booleans_of(X, original.model)


def read_original(fitted: Any) -> Original:
    """Import `fitted`, and compare the result with it on the rows that it implies."""
    name = type(fitted).__name__
    ancestors = {(c.__module__.partition(".")[0], c.__name__) for c in type(fitted).__mro__}
    reader: Callable[[Any], Original]
    if ("calm_additive", "_CALMBase") in ancestors:
        reader, fitted_mark = CalmAdditive, "model_"
    elif ("interpret", "EBMModel") in ancestors:
        reader, fitted_mark = Ebm, "term_scores_"
    else:
        raise ModelError(
            f"cannot import a {type(fitted).__module__}.{name}: expected calm-additive's "
            "CALMRegressor or CALMClassifier, or one of interpret's explainable boosting machines"
        )
    if not hasattr(fitted, fitted_mark):
        raise ModelError(f"this {name} is not fitted yet")
    original = reader(fitted)
    check(original, original.own_rows())
    return original
