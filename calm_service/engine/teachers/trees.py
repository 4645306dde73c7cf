"""The built-in teachers that boost trees."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from calm_service._kernels import partition
from calm_service.calibration.metrics import sigmoid
from calm_service.engine.fitters import Task
from calm_service.errors import ModelError, quoted
from calm_service.extras import needs_extra
from calm_service.model.arrays import Floats
from calm_service.model.schema import Schema

# XGBoost's names, which calm-additive's scripts give to their default teacher.
_SAME_IN_HGB = {"n_estimators": "max_iter", "reg_lambda": "l2_regularization"}
_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "reg:squarederror": lambda margin: margin,
    "binary:logistic": sigmoid,
}
_NODE_FIELDS = (
    "split_indices",
    "split_conditions",
    "left_children",
    "right_children",
    "default_left",
)
# Few enough for Ctrl-C to be heard between two calls.
_ROWS_A_CALL = 4096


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


class _XGBoost(TreeTeacher):
    def sweep(self, X: Floats, feature: int, values: Floats) -> Floats | None:
        """`Teacher.sweep` in one walk a row, or `None` where that cannot be done."""
        if len(values) > 1 or (forest := self._forest) is None:
            return None
        # XGBoost compares values as float32.
        rows = np.ascontiguousarray(X, dtype=np.float32)
        grid = np.unique(values[~np.isnan(values)].astype(np.float32))
        parts = np.array_split(rows, -(-len(rows) // _ROWS_A_CALL))
        sums = np.concatenate([forest.sweep(part, feature, grid.tolist()) for part in parts])
        sums = sums.reshape(len(X), -1)
        # The trees add to a base score, which one prediction reveals.
        first = rows[:1].copy()
        first[0, feature] = np.nan
        sums += self.model.predict(first, output_margin=True)[0] - sums[0, -1]
        places = np.searchsorted(grid, values[0].astype(np.float32))
        return _LINKS[self.model.objective](sums[:, places])

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model}

    @cached_property
    def _forest(self) -> partition.Forest | None:
        """The trees, unless a setting makes the output more than a link of their sum."""
        model = self.model
        plain = model.booster in (None, "gbtree") and model.objective in _LINKS
        if not plain or model.feature_types or not np.isnan(model.missing):
            return None
        stored = json.loads(model.get_booster().save_raw("json"))
        trees = stored["learner"]["gradient_booster"]["model"]["trees"]
        features, values, left, right, missing_left = (
            np.concatenate([tree[name] for tree in trees]) for name in _NODE_FIELDS
        )
        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum(sizes) - sizes
        following = np.array([left, right, np.where(missing_left, left, right)])
        following = np.where(left < 0, np.arange(len(left)), following + np.repeat(roots, sizes))
        splits = np.where(left < 0, 0, features).tolist(), values.tolist()
        nodes = zip(*splits, zip(*following.tolist(), strict=True), strict=True)
        return partition.Forest(list(nodes), roots.tolist())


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
        raise ModelError(
            f'the teacher "hgb" has no setting {quoted(name)}; for XGBoost\'s, set teacher="xgb"'
        )
    return _HistogramBoosting(model.set_params(**params))


def xgboost(task: Task, **params: Any) -> TreeTeacher:
    """XGBoost as the paper sets it: the teacher `"xgb"`."""
    with needs_extra("xgboost"):
        from xgboost import XGBClassifier, XGBRegressor

    kind = XGBClassifier if task == "classification" else XGBRegressor
    return _XGBoost(kind(**{"n_estimators": 300, "learning_rate": 0.1, **params}))
