"""One interface to whatever a user gives as a teacher."""

import copy
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calm_service.data.coding import encode
from calm_service.data.columns import folded, match_names
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Feature
from calm_service.engine.checks import check_keys
from calm_service.engine.data.targets import Task
from calm_service.engine.data.training import TrainingData
from calm_service.engine.registry import TEACHERS, Params, accepts, seeded
from calm_service.errors import InputError, ModelError, quoted
from calm_service.extras import needs_extra

with needs_extra("fit"):
    import pandas as pd
    from sklearn import config_context
    from sklearn.base import BaseEstimator, clone
    from sklearn.compose import ColumnTransformer
    from sklearn.exceptions import NotFittedError
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import check_is_fitted

# A call gets few enough cells to stay in the cache, and for Ctrl-C to be noticed between calls.
_CELLS_A_CALL = 1 << 19


class Teacher:
    """A name, a class, an estimator, a torch module or a callable, fitted when first needed.

    `task` is `None` where the caller does not know it; then `predict_proba` means a classifier.
    """

    def __init__(
        self,
        given: Any,
        table: TrainingData,
        task: Task | None = None,
        params: Params = None,
        random_state: int | None = None,
    ) -> None:
        if params and not (isinstance(given, str | type) or _is_module(given)):
            raise ModelError("teacher_params are for a name, a class or a torch module")
        self._given, self._table, self._task = given, table, task
        self._params, self._random_state = params, random_state
        parts = given.get_params().values() if isinstance(given, BaseEstimator) else ()
        self._picks_columns = table.named and any(isinstance(p, ColumnTransformer) for p in parts)
        # A teacher that is fitted here learns the pool. One from elsewhere knows no such level.
        self._all_levels = table.all_levels if is_ready(given) or self._picks_columns else {}

    @cached_property
    def fitted(self) -> Any:
        """The teacher itself, ready to run. What the user gave is never changed."""
        given = self._given
        if is_ready(given):
            return self._wrap_module(given) if _is_module(given) else given
        if self._table.target is None:
            raise ModelError(f"the model must be fitted or callable, but is {given!r}")
        if isinstance(given, str):
            teacher = TEACHERS.build(given, self._task, self._params, self._random_state)
        elif isinstance(given, type):
            params = seeded(given, self._params, self._random_state)
            try:
                inspect.signature(given).bind(**params)
            except TypeError as error:
                cause = f"{given.__name__} cannot be made from teacher_params ({error})"
                raise ModelError(f"{cause}: give an instance, or register it by name") from None
            teacher = given(**params)
        elif isinstance(given, BaseEstimator):
            teacher = clone(given)
            unseeded = [k for k, v in teacher.get_params().items() if v is None]
            seeds = [k for k in unseeded if k.split("__")[-1] == "random_state"]
            teacher.set_params(**dict.fromkeys(seeds, self._random_state))
        else:
            teacher = copy.deepcopy(given)
        if not hasattr(teacher, "fit"):
            raise ModelError(f"{type(teacher).__name__} has no fit(), so give it already trained")
        self._fit(teacher)
        return teacher

    def __call__(self, X: Floats) -> Floats:
        """The value, or the positive class's probability, for each coded row."""
        step, X = max(_CELLS_A_CALL // X.shape[1], 1), self.recoded(X)
        parts = (X[start : start + step] for start in range(0, len(X), step))
        return np.concatenate([self._output(part) for part in parts])

    def sweep(self, X: Floats, feature: int, values: Floats) -> Floats:
        """The outputs with `feature` set to each of `values`: (rows, k), or (1, k) for all rows."""
        X, table = self.recoded(X), self._table
        if feature in self._all_levels:
            if feature in table.coding.pooled:
                values = np.broadcast_to(values, (len(X), values.shape[1]))
            values = self._all_levels[feature].recoded(table.schema[feature], values)
        own = getattr(self.fitted, "sweep", None)
        if own and (quick := own(X, feature, values)) is not None:
            return self._checked(quick)
        values = np.broadcast_to(values, (len(X), values.shape[1]))
        outputs = np.empty(values.shape)
        step = max(_CELLS_A_CALL // (X.shape[1] * values.shape[1]), 1)
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            # A row's copies lie together, so they take the same paths through trees.
            copies = np.repeat(X[rows], values.shape[1], axis=0)
            copies[:, feature] = values[rows].reshape(-1)
            outputs[rows] = self._output(copies).reshape(-1, values.shape[1])
        return outputs

    def recoded(self, X: Floats) -> Floats:
        """A copy of the coded rows, which a teacher may write to, in the codes that it knows."""
        X = X.copy()
        for j, levels in self._all_levels.items():
            X[:, j] = levels.recoded(self._table.schema[j], X[:, j])
        return X

    def _frame(self, X: Floats) -> Any:
        """Recoded rows as a pandas frame, with real levels and the user's own category types."""
        types, features = self._table.category_types, enumerate(self._table.full_schema)
        return pd.DataFrame({f.name: _decoded(f, X[:, j], types.get(j)) for j, f in features})

    def _wrap_module(self, module: Any) -> Any:
        from calm_service.engine.paper.teachers.torch_module import TorchTeacher

        output = "auto" if self._task == "classification" else "value"
        settings: dict[str, Any] = {"output": output, **(self._params or {})}
        check_keys("a module's teacher_params", settings, ("device", "output", "batch_rows"))
        teacher = TorchTeacher(module, **settings)
        teacher.fit(self.recoded(self._table.X), schema=self._table.full_schema)
        return teacher

    def _fit(self, teacher: Any) -> None:
        table, extras = self._table, dict[str, Any]()
        if accepts(teacher.fit, "schema", by_name=True):
            extras["schema"] = table.schema
        if table.weights is not None:
            prefix, last = "", teacher
            while isinstance(last, Pipeline):
                prefix, last = f"{prefix}{last.steps[-1][0]}__", last[-1]
            if accepts(last.fit, "sample_weight", by_name=True):
                extras[f"{prefix}sample_weight"] = table.weights
            else:
                message = f"{type(last).__name__} takes no sample_weight, so it is fitted without"
                warnings.warn(message, stacklevel=2)
        X = self.recoded(table.X)
        # With metadata routing on, scikit-learn refuses weights that a step has not requested.
        with config_context(enable_metadata_routing=False):
            teacher.fit(
                self._frame(X) if self._picks_columns else X, table.y_for_fitters(), **extras
            )

    @cached_property
    def _forward(self) -> Callable[[Floats], ArrayLike]:
        teacher = self.fitted
        methods = {"classification": ["predict_proba"], "regression": ["predict"]}
        for name in ["forward", *methods.get(self._task or "", ["predict_proba", "predict"])]:
            if hasattr(teacher, name):
                method = getattr(teacher, name)
                break
        else:
            if not callable(teacher):
                wanted = "predict_proba" if self._task == "classification" else "predict"
                raise ModelError(
                    f"a teacher needs forward() or {wanted}(), or is callable; "
                    f"{type(teacher).__name__} is none of these"
                )
            method = teacher
        owner = getattr(method, "__self__", teacher)
        names = list(getattr(owner, "feature_names_in_", ()))
        if (places := self._places(names)) is None:
            return method  # type: ignore[no-any-return]
        self._check_xgboost_categories(owner, places)
        return lambda X: method(self._frame(X).iloc[:, places].set_axis(names, axis=1))

    def _places(self, names: list[str]) -> list[int] | None:
        """The features that a teacher's columns stand for, or `None` if it reads by position."""
        ours = self._table.names
        # LightGBM stores a name with underscores for its spaces, and makes up names for an array.
        ours = [n if n in names or (u := n.replace(" ", "_")) not in names else u for n in ours]
        is_unnamed = not self._table.named or all(re.fullmatch(r"Column_\d+", n) for n in names)
        if is_unnamed and {*map(folded, names)}.isdisjoint(map(folded, ours)):
            return None
        try:
            return match_names(ours, names)
        except InputError as error:
            raise InputError(f"the teacher was fitted on other columns: {error}") from None

    def _check_xgboost_categories(self, teacher: Any, places: list[int]) -> None:
        """XGBoost stores its categories from 3.1 on. An older model takes a frame's codes as
        they come, so only the user's own category type can say what they should be."""
        if not hasattr(teacher, "get_booster"):
            return
        booster = teacher.get_booster()
        if hasattr(booster, "get_categories") and not booster.get_categories().empty():
            return
        for j, kind in zip(places, booster.feature_types or (), strict=False):
            if kind == "c" and j not in self._table.category_types:
                name = self._table.names[j]
                reason = (
                    f"the XGBoost teacher has not stored the levels of {quoted(name)}: give that "
                    "column the pandas category type that the teacher was fitted with"
                )
                raise InputError(reason, column=name)

    def _output(self, X: Floats) -> Floats:
        output = np.asarray(self._forward(X), dtype=np.float64)
        widths = (1,) if self._task == "regression" else (1, 2)
        if output.shape not in [(len(X),), *((len(X), width) for width in widths)]:
            raise ModelError(f"the teacher gave an array of shape {output.shape} for {len(X)} rows")
        return self._checked(output.reshape(len(X), -1)[:, -1])

    def _checked(self, output: Floats) -> Floats:
        if not np.isfinite(output).all():
            raise ModelError(
                f"the teacher gave {output[~np.isfinite(output)][0]}; "
                "it must give a number for every row, with missing values too"
            )
        if self._task == "classification":
            check_probabilities(output)
        return output


def _decoded(feature: Feature, codes: Floats, dtype: Any) -> Any:
    if feature.levels is None:
        return codes
    if feature.kind == "boolean" and dtype is None:
        return codes if np.isnan(codes).any() else codes.astype(bool)
    places = pd.Index(feature.codes).get_indexer(codes)
    if dtype is None:
        return pd.Categorical.from_codes(places, feature.levels)
    own = encode({feature.name: dtype.categories.to_series()}, [feature])[:, 0]
    place_of = {code: place for place, code in reversed(list(enumerate(own.tolist())))}
    # A missing value's place is −1, which picks the last entry.
    in_type = np.array([*(place_of[code] for code in feature.codes.tolist()), -1])
    return pd.Categorical.from_codes(in_type[places], dtype=dtype)


def check_probabilities(output: Floats) -> None:
    if (np.abs(output - 0.5) > 0.5 + 1e-6).any():
        raise ModelError(
            "a classifier's teacher must give the positive class's probability, "
            f"but gave values from {output.min():.3g} to {output.max():.3g}"
        )


def is_ready(teacher: Any) -> bool:
    """Whether `teacher` is used as it is, with no fitting."""
    if isinstance(teacher, str | type):
        return False
    if _is_module(teacher) or not hasattr(teacher, "fit"):
        return True
    if not isinstance(teacher, BaseEstimator):
        return bool(getattr(teacher, "is_fitted_", False))
    try:
        check_is_fitted(teacher)
    except NotFittedError:
        return False
    return True


def _is_module(teacher: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(teacher, torch.nn.Module)
