"""Models fitted with calm-additive or interpret, read from their attributes and then checked."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from calm_service.data.columns import TableLike
from calm_service.errors import ModelError, quoted
from calm_service.importers.booleans import with_booleans_of
from calm_service.importers.calm_additive import CalmAdditive
from calm_service.importers.check import Original, check
from calm_service.importers.interpret import Ebm
from calm_service.model import Model

# Each library spells a timestamp in its own way.
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")


def import_model(
    fitted: Any,
    *,
    check_on: TableLike = None,
    offset: str | None = None,
    exposure: str | None = None,
) -> Model:
    """Make the `Model` that scores as another library's fitted model does.

    The result is always compared with the original: on its training rows, or on each of an
    EBM's bins.

    Parameters
    ----------
    fitted : estimator
        A calm-additive estimator, or one of interpret's explainable boosting machines. It is
        left unchanged.
    check_on : table, optional
        A further table to compare on, in your own values and not in category codes.
    offset : str, optional
        For an EBM that was fitted with `init_score`, which it does not keep: the name of the
        input that will hold it.
    exposure : str, optional
        Likewise, where `init_score` was the log of this input. The EBM must have the log link.

    Returns
    -------
    Model

    Raises
    ------
    ModelError
        If a term cannot be reproduced to 1e-9. The message names it.

    Examples
    --------
    >>> ebm.fit(X, claims, init_score=np.log(years))  # doctest: +SKIP
    >>> model = import_model(ebm, exposure="years")  # doctest: +SKIP
    """
    original = read_original(fitted, offset, exposure)
    return unchecked(original) if check_on is None else checked_on(original, check_on)


def unchecked(original: Original) -> Model:
    """The imported model, unless only a table could show that it reads its inputs rightly."""
    for feature in original.model.schema:
        if feature.levels and all(_TIMESTAMP.match(str(level)) for level in feature.levels):
            raise ModelError(
                f"the levels of {quoted(feature.name)} are timestamps, which would all be unseen "
                "here: fit on their text or, if they are text, show that with a table to check on"
            )
    return original.model


def checked_on(original: Original, X: TableLike) -> Model:
    """The imported model, once it has agreed with the original on `X`."""
    check(original, X)
    return with_booleans_of(X, original.model)


def read_original(fitted: Any, offset: str | None, exposure: str | None) -> Original:
    """Import `fitted`, and compare the result with it on the rows that it implies."""
    name = type(fitted).__name__
    ancestors = {(c.__module__.partition(".")[0], c.__name__) for c in type(fitted).__mro__}
    reader: Callable[[Any], Original]
    if ("calm_additive", "_CALMBase") in ancestors:
        if offset or exposure:
            raise ModelError("only an EBM is imported with an offset or an exposure")
        reader, fitted_mark = CalmAdditive, "model_"
    elif hasattr(fitted, "eval_terms") and hasattr(fitted, "term_importances"):
        # Their classes and modules differ between versions, and between private and plain ones.
        reader, fitted_mark = partial(Ebm, offset=offset, exposure=exposure), "term_scores_"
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
