"""The built-in teachers that boost trees."""

import json
import warnings
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from calm_service._kernels import partition, thread_limit
from calm_service.calibration.metrics import sigmoid
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Schema
from calm_service.engine.boosting.workers import Workers
from calm_service.engine.data.targets import Task
from calm_service.errors import ModelError, quoted
from calm_service.extras import needs_extra

with needs_extra("fit"):
    from threadpoolctl import ThreadpoolController

# calm-additive's scripts give XGBoost's parameter names to their default teacher.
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
# A call gets few enough rows for Ctrl-C to be noticed between calls.
_ROWS_A_CALL = 4096
# OpenMP's threads wait at a barrier for every node of a tree, and on a busy machine each barrier
# can cost a whole time slice. A table therefore gets only one thread for this many cells.
_CELLS_A_THREAD = 1 << 20
# Our traversal of XGBoost's trees is compared with its own predictions on this many rows.
_CHECKED_ROWS = 8


class TreeTeacher:
    """A scikit-learn style `model` as a teacher."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> None:
        openmp = ThreadpoolController().select(user_api="openmp")
        allowed = [library["num_threads"] for library in openmp.info()]
        threads = min(1 + X.size // _CELLS_A_THREAD, thread_limit(), *allowed)
        try:
            with openmp.limit(limits=threads):
                self.model.fit(X, y, sample_weight=sample_weight)
        except ValueError as error:
            raise ModelError(
                f"the teacher cannot be fitted: {str(error).splitlines()[0]}"
            ) from error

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
        categories = (j for j, feature in enumerate(schema) if feature.levels is not None)
        levels = {j: np.isfinite(np.unique(X[:, j])).sum() for j in categories}
        nominal = [j for j, count in levels.items() if 2 < count <= self.model.max_bins]
        if nominal and str(self.model.categorical_features) == "from_dtype":
            self.model.set_params(categorical_features=nominal)
        super().fit(X, y, sample_weight)

    def forward(self, X: Floats) -> Floats:
        """Predict on threads of our own, which split the rows and need no barrier between trees."""
        forward, openmp = super().forward, _openmp()

        def alone(rows: Floats) -> Floats:
            with openmp.limit(limits=1):
                return forward(rows)

        # scikit-learn sets and restores warning filters, which threads can do out of order.
        with warnings.catch_warnings(), Workers() as workers:
            parts = np.array_split(X, min(1 + len(X) // _ROWS_A_CALL, thread_limit()))
            return np.concatenate(workers.map(alone, parts))


@cache
def _openmp() -> ThreadpoolController:
    """Finding the loaded libraries is slow, and scikit-learn's is among them by now."""
    return ThreadpoolController().select(user_api="openmp")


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
        # The trees add to a base score, which predictions reveal. If that is not constant, the
        # model is more than a sum of these trees, and the caller must ask XGBoost itself.
        probes = np.repeat(rows[:_CHECKED_ROWS], len(grid) + 1, axis=0)
        probes[:, feature] = np.resize([*grid, np.nan], len(probes))
        margins = self.model.predict(probes, output_margin=True)
        bases = margins - sums[:_CHECKED_ROWS].reshape(-1)
        if np.ptp(bases) > 1e-4 * np.abs(margins).max():
            return None
        sums += bases[len(grid)]
        places = np.searchsorted(grid, values[0].astype(np.float32))
        return _LINKS[self.model.objective](sums[:, places])

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model}

    @cached_property
    def _forest(self) -> partition.Forest | None:
        """The trees, unless a setting makes the output more than a link of their sum."""
        model = self.model
        plain = model.booster in (None, "gbtree") and model.objective in _LINKS
        if not plain or model.feature_types or not np.isnan(model.missing or 0):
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
