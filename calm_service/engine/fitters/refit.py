"""The `CurveFitter` that runs a `MaskedFitter`: `"ebm"`, or a user's own."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calm_service.calibration.metrics import sigmoid
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Partition
from calm_service.definition.terms import FeatureTerms, ModelTerms
from calm_service.engine.data.training import TrainingData
from calm_service.engine.extremes import without_extremes
from calm_service.engine.fitters.contract import AdditiveTerms, FitterContext, MaskedFitter
from calm_service.engine.fitters.masked import MaskedTransform
from calm_service.engine.progress import Progress
from calm_service.engine.registry import CURVE_FITTERS, Params, accepts
from calm_service.engine.steps import FittedCurves
from calm_service.errors import ModelError

# A fitter's curves are compared with its predictions on about this many rows.
_CHECKED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class MaskedCurves:
    """Fits `fitter`, a registered name or a `MaskedFitter`, on the masked design."""

    fitter: str | MaskedFitter
    params: Params
    seed: int | None

    def __post_init__(self) -> None:
        if isinstance(self.fitter, str):
            CURVE_FITTERS.check(self.fitter)
        elif isinstance(self.fitter, type) or not _takes_a_mask(self.fitter):
            raise ModelError(f"curve_fitter is a name or a MaskedFitter, not {self.fitter!r}")
        elif self.params:
            raise ModelError("curve_fitter_params are for a curve fitter that is given by name")

    def fit(
        self, data: TrainingData, partitions: Mapping[int, Partition], progress: Progress
    ) -> FittedCurves:
        transform = MaskedTransform(partitions, len(data.schema), data.schema)
        fitter = self._fitted(transform, data)
        if (terms := _centred_terms(fitter, transform, data)) is None:
            return FittedCurves(None, transform, fitter)
        if flaw := _disagreement(terms, fitter, transform, data):
            warnings.warn(flaw, stacklevel=2)
        return FittedCurves(without_extremes(terms, data.schema, data.X), transform, fitter, flaw)

    def _fitted(self, transform: MaskedTransform, data: TrainingData) -> MaskedFitter:
        y, fitter, extras = data.y_for_fitters(), self.fitter, dict[str, Any]()
        if isinstance(fitter, str):
            fitter = CURVE_FITTERS.build(fitter, _context(transform, data), self.params, self.seed)
        assert not isinstance(fitter, str)
        X, own = data.X, data.weights
        if accepts(fitter.fit, "folds", by_name=True) and (cases := data.cases).notes:
            X, y, own = cases.X, cases.y.astype(y.dtype), cases.weights
            extras["folds"] = cases.folds
        if own is not None:
            if not accepts(fitter.fit, "sample_weight"):
                raise ModelError(f"{type(fitter).__name__}.fit takes no sample_weight")
            extras["sample_weight"] = own.copy()
        design, mask = transform.transform(X)
        fitter.fit(design, y, mask, **extras)
        return fitter


def _context(transform: MaskedTransform, data: TrainingData) -> FitterContext:
    """What a fitter is told of the columns that `transform` makes of `data`."""
    sources = [j for j, _, _ in transform.columns]
    return FitterContext(
        data.task,
        len(sources),
        tuple(transform.new_names),
        tuple("nominal" if data.is_category(j) else "continuous" for j in sources),
        tuple((j, data.schema[j].name) for j in sources),
    )


def masked_predictions(fitter: MaskedFitter, transform: MaskedTransform, coded: Floats) -> Floats:
    """What `fitter` itself predicts for the coded rows."""
    scores = np.asarray(fitter.predict(*transform.transform(coded)), dtype=np.float64)
    if scores.shape not in ((len(coded),), (len(coded), 1)):
        wanted = f"an array of shape ({len(coded)},)"
        raise ModelError(f"{type(fitter).__name__}.predict must give {wanted}, not {scores.shape}")
    return scores.reshape(-1)


def _takes_a_mask(fitter: Any) -> bool:
    """A scikit-learn estimator has `predict` too, but takes no mask in it."""
    try:
        inspect.signature(fitter.predict).bind("X", "mask")
    except (AttributeError, TypeError):
        return False
    return True


def _centred_terms(
    fitter: MaskedFitter, transform: MaskedTransform, data: TrainingData
) -> ModelTerms | None:
    """The fitter's curves, centred over the training rows, or `None` if it has none."""
    if not hasattr(fitter, "curves"):
        return None
    try:
        terms = _folded(fitter.curves(), transform)
    except NotImplementedError:
        return None
    if terms.link == "logit" and data.task == "regression":
        name = type(fitter).__name__
        raise ModelError(f'{name}.curves() has the link "logit", but this is regression')
    features = [_with_average(feature, data) for feature in terms.features]
    return replace(terms, features=features).centred(data.X, data.weights)


def _folded(terms: AdditiveTerms, transform: MaskedTransform) -> ModelTerms:
    """The same score, with a feature's inactive values added into the curves of its regions."""
    if len(terms.columns) != len(transform.columns):
        raise ModelError(
            f"curves() gave {len(terms.columns)} curves for {len(transform.columns)} columns"
        )
    features = []
    for j, columns in transform.foi_2_cols.items():
        total = float(terms.inactive[columns].sum())
        curves = [terms.columns[c].shifted(total - terms.inactive[c]) for c in columns]
        if j in transform.partitions:
            leaves = transform.partitions[j].leaves
            features.append(FeatureTerms(j, curves, leaves, Curve.constant(total)))
        else:
            features.append(FeatureTerms.unsplit(j, curves[0]))
    return ModelTerms(float(terms.intercept), terms.link, features)


def _disagreement(
    terms: ModelTerms, fitter: MaskedFitter, transform: MaskedTransform, data: TrainingData
) -> str:
    """What is wrong, if `terms` do not give the fitter's own predictions."""
    X = data.X[:: max(len(data.X) // _CHECKED_ROWS, 1)]
    X = X[~(np.isnan(X) & [_lacks_missing(f) for f in terms.features]).any(axis=1)]
    if not len(X):
        return ""
    ours = terms.intercept + np.sum([f.value(X) for f in terms.features], axis=0)
    theirs = masked_predictions(fitter, transform, X)
    if terms.link == "logit":
        ours = sigmoid(ours)
    if data.task == "classification":
        ours, theirs = ours.clip(0, 1), theirs.clip(0, 1)
    gap = np.abs(ours - theirs).max()
    # The tolerance is loose enough for a fitter that works in float32.
    if gap <= 1e-4 * np.ptp(theirs) + 1e-6 * np.abs(theirs).max() + 1e-12:
        return ""
    return (
        f"{type(fitter).__name__}.curves() and its predict() differ by up to {gap:.3g}, "
        "so the model can be drawn but not saved"
    )


def _lacks_missing(feature: FeatureTerms) -> bool:
    return any(curve.missing is None for curve in feature.curves)


def _with_average(feature: FeatureTerms, data: TrainingData) -> FeatureTerms:
    """`feature`, where a missing value takes the mean term of the rows that have a value."""
    known = ~np.isnan(data.X[:, feature.feature])
    if known.all() or not known.any() or not _lacks_missing(feature):
        return feature
    mean = np.average(feature.value(data.X)[known], weights=data.row_weights[known])
    return replace(feature, average=float(mean))
