"""One face for whatever a user gives as a teacher."""

import copy
import inspect
import sys
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calm_service.engine.checks import check_keys
from calm_service.engine.fitters import Task
from calm_service.engine.registry import TEACHERS, Params, accepts, seeded
from calm_service.engine.targets import Target
from calm_service.engine.training import TrainingTable
from calm_service.errors import InputError, ModelError
from calm_service.extras import needs_extra
from calm_service.model.arrays import Floats
from calm_service.tables.columns import folded, match_names

with needs_extra("fit"):
    from sklearn.base import BaseEstimator, clone
    from sklearn.compose import ColumnTransformer
    from sklearn.exceptions import NotFittedError
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import check_is_fitted

# Few enough to stay in the cache, and for Ctrl-C to be heard between two calls.
_CELLS_A_CALL = 1 << 19


class Teacher:
    """A name, a class, an estimator, a torch module or a callable, fitted when first needed.

    `task` is `None` where the caller does not know it; then `predict_proba` means a classifier.
    """

    def __init__(
        self,
        given: Any,
        table: TrainingTable,
        y: Target | None = None,
        task: Task | None = None,
        params: Params = None,
        random_state: int | None = None,
    ) -> None:
        if params and not (isinstance(given, str | type) or _is_module(given)):
            raise ModelError("teacher_params are for a name, a class or a torch module")
        self._given, self._table, self._y, self._task = given, table, y, task
        self._params, self._random_state = params, random_state

    @cached_property
    def fitted(self) -> Any:
        """The teacher itself, ready to run. What the user gave is never changed."""
        given = self._given
        if is_ready(given):
            return self._wrap_module(given) if _is_module(given) else given
        if self._y is None:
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
        self._fit(teacher, self._y)
        return teacher

    def __call__(self, X: Floats) -> Floats:
        """The value, or the positive class's probability, for each coded row."""
        step = max(_CELLS_A_CALL // X.shape[1], 1)
        # Copies, since a callable may write to its input.
        parts = (X[start : start + step].copy() for start in range(0, len(X), step))
        return np.concatenate([self._output(part) for part in parts])

    def sweep(self, X: Floats, feature: int, values: Floats) -> Floats:
        """The outputs with `feature` set to each of `values`: (rows, k), or (1, k) for all rows."""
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

    def _wrap_module(self, module: Any) -> Any:
        from calm_service.engine.teachers.torch_module import TorchTeacher

        output = "auto" if self._task == "classification" else "value"
        settings: dict[str, Any] = {"output": output, **(self._params or {})}
        check_keys("a module's teacher_params", settings, ("device", "output", "batch_rows"))
        teacher = TorchTeacher(module, **settings)
        teacher.fit(self._table.X)
        return teacher

    def _fit(self, teacher: Any, y: Target) -> None:
        table, extras = self._table, dict[str, Any]()
        if accepts(teacher.fit, "schema", by_name=True):
            extras["schema"] = table.schema
        if table.weights is not None:
            prefix, last = "", teacher
            if isinstance(teacher, Pipeline):
                prefix, last = f"{teacher.steps[-1][0]}__", teacher[-1]
            if accepts(last.fit, "sample_weight", by_name=True):
                extras[f"{prefix}sample_weight"] = table.weights
            else:
                message = f"{type(last).__name__} takes no sample_weight, so it is fitted without"
                warnings.warn(message, stacklevel=2)
        parts = teacher.get_params().values() if isinstance(teacher, BaseEstimator) else ()
        picks_columns = table.named and any(isinstance(p, ColumnTransformer) for p in parts)
        X = table.frame(table.X) if picks_columns else table.X.copy()
        teacher.fit(X, y.for_fitting(), **extras)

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
        # An estimator that was fitted on a frame wants its own columns, with real levels.
        names = list(getattr(getattr(method, "__self__", teacher), "feature_names_in_", ()))
        if {*map(folded, names)}.isdisjoint(map(folded, self._table.names)):
            return method  # type: ignore[no-any-return]
        try:
            places = match_names(self._table.names, names)
        except InputError as error:
            raise InputError(f"the teacher was fitted on other columns: {error}") from None
        return lambda X: method(self._table.frame(X).iloc[:, places].set_axis(names, axis=1))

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
