"""`CALMRegressor` and `CALMClassifier`: the whole method as scikit-learn estimators."""

import math
import types
import warnings
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calm_service.engine.effects.effect import Effect
from calm_service.engine.executable import ExecutableCALM
from calm_service.engine.fitters import Task
from calm_service.engine.pipeline import Pipeline
from calm_service.engine.progress import progress_bars
from calm_service.engine.settings import LeftOut, Settings
from calm_service.engine.teachers.teacher import is_ready
from calm_service.engine.training import as_table
from calm_service.errors import InputError
from calm_service.extras import needs_extra
from calm_service.model.arrays import Floats
from calm_service.model.terms import ModelTerms
from calm_service.scoring.model import Model
from calm_service.scoring.uncompiled import UncompiledModel
from calm_service.scoring.viewing import ModelViews
from calm_service.storage.file import PathLike
from calm_service.tables.coding import encode
from calm_service.tables.columns import TableLike, all_columns, column_names

with needs_extra("fit"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.validation import check_is_fitted


class _Estimator(Settings, ModelViews, BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[Task]

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """calm-additive's older preset: every proposal is taken, and only numbers are split."""
        preset = {
            "selection": "all",
            "max_conditional_interactions": None,
            "min_heterogeneity_drop": 1 - math.sqrt(0.8),
            "conditioning_features": "numeric",
            "partitioner_params": {"search_partitions_when_categorical": False},
            "teacher": "xgb",
            "curve_fitter": "ebm",
        }
        return cls(**{**preset, **overrides})

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the regions, and fit a curve in each."""
        settings = Settings(**{f.name: getattr(self, f.name) for f in fields(Settings)})
        pipeline = Pipeline(settings, self._task, X, y, sample_weight)
        with progress_bars(self.verbose > 0) as progress:
            model = pipeline.run(progress)
        self._pipeline: Pipeline | None = pipeline
        self._named = pipeline.table.named
        self._names = pipeline.table.names
        self.model_ = model
        self.chain_ = model.chain
        self.partitions_ = model.partitions
        self.interactions_info_ = model.interactions_info
        self.n_conditional_interactions_ = model.n_conditional_interactions
        self.n_features_in_ = len(self._names)
        self._classes = pipeline.target.classes
        return self

    def predict_score(self, X: TableLike) -> Floats:
        """The value, or the positive class's probability."""
        return self._fitted().predict_score(self._table(X))

    def contributions(self, X: TableLike) -> Floats:
        """Each feature's term, (rows, features). With `baseline_` they sum to the raw score."""
        return self._viewed().contributions(self._table(X))

    def terms(self) -> ModelTerms:
        """The model as functions: a curve for each feature and region."""
        return self._fitted().terms()

    def to_model(self) -> Model:
        """The model that is saved, calibrated and served."""
        return self._fitted().to_model()

    def save(self, path: PathLike) -> None:
        """Write the model to a `.calm` file."""
        self.to_model().save(path)

    @property
    def baseline_(self) -> float:
        """The mean raw score of the training rows."""
        return self.terms().intercept

    @property
    def feature_importances_(self) -> Floats:
        """`importances()` as shares that sum to 1, or zeros for a constant model."""
        importances = self.importances()
        return importances / (float(importances.sum()) or 1.0)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """As in scikit-learn, absent where the training table's columns had no names."""
        self._fitted()
        if not self._named:
            raise AttributeError("an estimator fitted on an array has no feature_names_in_")
        return np.array(self._names, dtype=object)

    @property
    def teacher_(self) -> Any:
        """The teacher; it is fitted now if nothing has needed it yet."""
        return self.effect_._teacher.fitted

    @property
    def effect_(self) -> Effect:
        return self._with_rows().effect

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "model_" in state:
            state["_pipeline"] = None
            if isinstance(self.effect, Effect):
                state["effect"] = LeftOut()
            # A trained teacher may hold rows, and a closure cannot be pickled at all.
            is_function = isinstance(self.teacher, types.FunctionType)
            if is_ready(self.teacher) and (not is_function or "<" in self.teacher.__qualname__):
                state["teacher"] = LeftOut()
        return state

    def _repr_html_(self) -> str:
        if hasattr(self, "model_") and self.model_._model is not None:
            return super()._repr_html_()
        from sklearn.utils import estimator_html_repr

        return str(estimator_html_repr(self))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _fitted(self) -> ExecutableCALM:
        check_is_fitted(self, "model_")
        return self.model_

    def _viewed(self) -> Model | UncompiledModel:
        return self._fitted()._readable

    def _rivals(self, X: TableLike) -> dict[str, Floats]:
        if self._pipeline is None:
            return {}
        rivals = {"no regions": self._pipeline.additive.predict_score(X)}
        coded = encode(X, self._pipeline.table.schema)
        # A teacher need not accept what it was not fitted on.
        if not (np.isinf(coded) | np.isnan(coded) & ~self.model_._saw_missing).any():
            rivals["teacher"] = self.effect_._teacher(coded)
        return rivals

    def _with_rows(self) -> Pipeline:
        self._fitted()
        if self._pipeline is None:
            raise AttributeError(
                "a pickled estimator keeps no training rows, so no effect_ or teacher_"
            )
        return self._pipeline

    def _table(self, X: TableLike) -> TableLike:
        X = as_table(X)
        names, expected = column_names(X), self._names
        if names is not None and (self._named or set(expected) <= set(names)):
            return X
        width = X.shape[1] if names is None else len(names)
        if width != len(expected):
            raise InputError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{len(expected)} features as input"
            )
        if names is None:
            return X
        warnings.warn("the model was fitted on an array, so X is read by position", stacklevel=3)
        return dict(zip(expected, all_columns(X), strict=True))


class CALMRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor that is a sum of curves: one for each feature, or for each of its regions.

    `X` is an array or a frame, and may have text, categories and missing values.
    All parameters are keywords.

    - `max_conditional_interactions` (K), `max_partitions`, `max_partition_depth`: the most
      (feature, conditioning feature) pairs, split features, and conditions in a rule.
    - `partition_features`, `conditioning_features`: what may be split, and what rules may use.
    - `partitions`: regions written by hand, fitted with no search.
    - `selection`: `"loss"` keeps the splits that lower the held-out loss. `"r2_gain"` keeps the
      proposals that explain `selection_target` better by `min_r2_gain`, and `"all"` every one.
    - `teacher`, `effect`, `partitioner`: where proposals come from. Under `"loss"`, any but the
      defaults add their proposals to the search.
    - `curve_fitter`: `"boost"`, `"ebm"`, `"surrogate"`, a registered name or a `MaskedFitter`.
    - `teacher_params`, `effect_params`, `partitioner_params`, `curve_fitter_params`: for each.
    - `schema`: a dict of `feature_names`, `feature_types` and `target_name`.
    """

    _task = "regression"

    def predict(self, X: TableLike) -> Floats:
        return self.predict_score(X)


class CALMClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier of any two labels, whose log-odds are a sum of curves.

    `classes_[1]` is the positive class. The parameters are `CALMRegressor`'s.
    """

    _task = "classification"

    @property
    def classes_(self) -> NDArray[Any]:
        self._fitted()
        assert self._classes is not None
        return self._classes

    def predict(self, X: TableLike) -> NDArray[Any]:
        positive = self.predict_score(X) > 0.5
        return self.classes_[positive.astype(np.intp)]

    def predict_proba(self, X: TableLike) -> Floats:
        """Each class's probability, (rows, 2)."""
        positive = self.predict_score(X).clip(0, 1)
        return np.column_stack([1 - positive, positive])

    def predict_log_proba(self, X: TableLike) -> Floats:
        """Each class's log probability, from the log-odds, so that it is finite."""
        return np.asarray(-np.logaddexp(0, np.outer(self.decision_function(X), [1, -1])))

    def decision_function(self, X: TableLike) -> Floats:
        """The log-odds of the positive class."""
        model = self._fitted()._model
        if isinstance(model, Model) and model.link == "logit":
            return model.decision_function(self._table(X))
        positive = self.predict_score(X).clip(1e-15, 1 - 1e-15)
        return np.asarray(np.log(positive / (1 - positive)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
