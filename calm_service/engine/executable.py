"""A fitted CALM, with the regions and the chain that it came from."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.engine.chain import CalmSequence, Snapshot, count_interactions
from calm_service.engine.fitters import MaskedFitter, NoCurvesError, Task
from calm_service.engine.refit import Refit
from calm_service.errors import InputWarning, ModelError, quoted
from calm_service.model.arrays import Booleans, Floats
from calm_service.model.masked import MaskedTransform
from calm_service.model.rules import Partition
from calm_service.model.schema import Schema
from calm_service.model.terms import ModelTerms
from calm_service.scoring.model import Model
from calm_service.scoring.uncompiled import UncompiledModel
from calm_service.tables.coding import encode
from calm_service.tables.columns import TableLike


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExecutableCALM:
    """What `fit_chain` and `fit_partitions` return. `calm` is the chain's snapshot that it fits.

    It has either a `surrogate`, or a `transform` with the `curve_fitter` that was fitted on it.
    """

    task: Task
    partitions: dict[int, Partition]
    chain: CalmSequence | None = None
    calm: Snapshot | None = None
    transform: MaskedTransform | None = None
    curve_fitter: MaskedFitter | None = None
    _schema: Schema
    _saw_missing: Booleans
    # Uncompiled where a curve is a Python function, or the curves have a `_flaw`.
    _model: Model | UncompiledModel | None = None
    _flaw: str = ""

    def __repr__(self) -> str:
        size = f"{len(self._schema)} features, K={self.n_conditional_interactions}"
        return f"<ExecutableCALM: {self.task}, {size}>"

    def __getstate__(self) -> dict[str, Any]:
        # A user's fitter may hold its training rows, and compiled curves have no more use for it.
        return {**vars(self), "curve_fitter": None} if self._is_compiled else vars(self)

    @property
    def surrogate(self) -> Model | None:
        return self.to_model() if self.transform is None else None

    def predict_score(self, X: TableLike) -> Floats:
        """The value, or the positive class's probability; a surrogate's may leave [0, 1]."""
        if not isinstance(self._model, Model):
            return self._ask_fitter(encode(X, self._schema))
        if self._model.link == "logit":
            return self._model.predict_proba(X)[:, 1]
        return self._model.decision_function(X)

    def predict(self, X: TableLike) -> NDArray[Any]:
        """The value or, when classifying, 1 where the probability is above 0.5."""
        score = self.predict_score(X)
        return (score > 0.5).astype(np.int64) if self.task == "classification" else score

    def terms(self) -> ModelTerms:
        """The model as functions, each feature averaging zero over the training rows."""
        return self._readable.terms()

    def to_model(self) -> Model:
        """The model that is saved, calibrated and served."""
        if self._flaw:
            raise ModelError(self._flaw)
        model = self._readable
        # For a curve that is a Python function, this says why there is none.
        return model if isinstance(model, Model) else Model(model.terms(), self._schema)

    @property
    def n_conditional_interactions(self) -> int:
        return count_interactions(self.partitions)

    @property
    def interactions_info(self) -> dict[str, Any]:
        leaves = {j: len(partition.leaves) for j, partition in self.partitions.items()}
        return {
            "n_features": len(self._schema),
            "n_columns": len(self._schema) - len(leaves) + sum(leaves.values()),
            "leaves": leaves,
            "split_features": {j: p.conditioning_features for j, p in self.partitions.items()},
            "n_conditional_interactions": self.n_conditional_interactions,
        }

    @property
    def _is_compiled(self) -> bool:
        return isinstance(self._model, Model)

    @property
    def _readable(self) -> Model | UncompiledModel:
        if self._model is None:
            raise NoCurvesError.of(self.curve_fitter)
        return self._model

    def _ask_fitter(self, coded: Floats) -> Floats:
        assert self.transform is not None and self.curve_fitter is not None
        is_category = np.array([feature.levels is not None for feature in self._schema])
        odd = (np.isnan(coded) & ~self._saw_missing | np.isinf(coded) & is_category).any(axis=0)
        if odd.any():
            names = ", ".join(quoted(self._schema[j].name) for j in np.flatnonzero(odd))
            message = f"the curve fitter was given values that it has not learned, in {names}"
            warnings.warn(message, InputWarning, stacklevel=3)
        return Refit(self.curve_fitter, self.transform, self.task).scores(coded)
