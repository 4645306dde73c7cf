"""The built-in teachers that boost trees."""

from typing import Any

import numpy as np

from calm_service.engine.fitters import Task
from calm_service.errors import quoted
from calm_service.extras import needs_extra
from calm_service.model.arrays import Floats
from calm_service.model.schema import Schema

# XGBoost's names, which calm-additive's scripts give to their default teacher.
_SAME_IN_HGB = {"n_estimators": "max_iter", "reg_lambda": "l2_regularization"}


class TreeTeacher:
    """A scikit-learn style `model` as a teacher."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> None:
        self.model.fit(X, y, sample_weight=sample_weight)

    def forward(self, X: Floats) -> Floats:
        if hasattr(self.model, "predict_proba"):
            return np.asarray(self.model.predict_proba(X)[:, 1])
        return np.asarray(self.model.predict(X))

    def predict(self, X: Floats) -> Floats:
        return np.asarray(self.model.predict(X))


class _HistogramBoosting(TreeTeacher):
    def fit(
        self, X: Floats, y: Floats, sample_weight: Floats | None = None, schema: Schema = ()
    ) -> None:
        # It cannot bin a column that has no value at all.
        X = np.where(np.isnan(X).all(axis=0), 0.0, X)
        nominal = [
            j for j, f in enumerate(schema) if 2 < len(f.levels or ()) <= self.model.max_bins
        ]
        if self.model.categorical_features == "from_dtype" and nominal:
            self.model.set_params(categorical_features=nominal)
        super().fit(X, y, sample_weight)


def histogram_boosting(task: Task, **params: Any) -> TreeTeacher:
    """scikit-learn's histogram boosting: the teacher `"hgb"`."""
    with needs_extra("fit"):
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    model = (
        HistGradientBoostingClassifier()
        if task == "classification"
        else HistGradientBoostingRegressor()
    )
    params = {_SAME_IN_HGB.get(name, name): v for name, v in params.items() if name != "n_jobs"}
    for name in params.keys() - model.get_params().keys():
        raise ValueError(
            f'the teacher "hgb" has no setting {quoted(name)}; for XGBoost\'s, set teacher="xgb"'
        )
    return _HistogramBoosting(model.set_params(**params))


def xgboost(task: Task, **params: Any) -> TreeTeacher:
    """XGBoost as the paper sets it: the teacher `"xgb"`."""
    with needs_extra("xgboost"):
        from xgboost import XGBClassifier, XGBRegressor

    kind = XGBClassifier if task == "classification" else XGBRegressor
    return TreeTeacher(kind(**{"n_estimators": 300, "learning_rate": 0.1, **params}))
