"""A fitted CALM, with the regions and the chain that it came from."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.output import checked_classes
from calm_service.definition.summary import Summary
from calm_service.definition.terms import ModelTerms
from calm_service.engine.chain import Snapshot, count_interactions
from calm_service.engine.data.training import TrainingData
from calm_service.engine.fitters.contract import NoCurvesError
from calm_service.engine.fitters.refit import masked_predictions
from calm_service.engine.provenance import provenance_of
from calm_service.engine.steps import FittedCurves, FoundRegions
from calm_service.engine.uncompiled import has_functions, tabulated
from calm_service.errors import InputWarning, ModelError, quoted
from calm_service.model import Model

# A curve that is a function is drawn through this many points.
_DRAWN_POINTS = 200


class ExecutableCALM:
    """What `fit_chain` and `fit_partitions` return, and an estimator's `model_`.

    Attributes
    ----------
    task : {"regression", "classification"}
        What was fitted.
    partitions : dict of int to Partition
        The regions of each feature that is split.
    chain : CalmSequence or None
        The steps that led to the regions.
    calm : Snapshot or None
        The step of the chain whose regions these are.
    transform : MaskedTransform or None
        The masked design. A surrogate has none.
    curve_fitter : MaskedFitter or None
        The model over that design. A pickle keeps it only if it is needed for predicting.
    """

    def __init__(
        self,
        data: TrainingData,
        regions: FoundRegions,
        curves: FittedCurves,
        settings: Mapping[str, str],
        calm: Snapshot | None = None,
    ) -> None:
        self.task = data.task
        self.partitions = dict(regions.partitions)
        self.chain = regions.chain
        self.calm = calm or (regions.chain.final if regions.chain else None)
        self.transform = curves.transform
        self.curve_fitter = curves.fitter
        self._coding, self._saw_missing = data.coding, data.has_missing
        outputs = (curves.terms,) if isinstance(curves.terms, ModelTerms) else curves.terms or ()
        self._outputs = tuple(map(data.coding.terms, outputs))
        roles = (data.target.offset, data.target.exposure) if data.target else (None, None)
        self._offset, self._exposure = (role.name if role else None for role in roles)
        self._classes, unstorable = _storable_classes(data)
        self._target = data.target.name if data.target else None
        self._flaw = curves.flaw or unstorable
        # The model is there only if it predicts exactly what the fitter would.
        self._model: Model | None = None
        self._summary: Summary | None = None
        if not self._outputs:
            return
        model = self._model_of([tabulated(t, data.schema, list(data.X.T)) for t in self._outputs])
        model = model.fitted_on(
            data.X, data.weights, provenance_of(data, settings, regions.held_out)
        )
        if not curves.flaw and not has_functions(self._outputs[0], data.schema):
            self._model = model
        elif model.summary is not None:
            # A tabulation has every row's value, so only its statistics are kept. They hold for
            # the functions themselves, and thus for any other tabulation.
            self._summary = replace(model.summary, digest=None)

    def __repr__(self) -> str:
        size = f"{len(self._coding.schema)} features, K={self.n_conditional_interactions}"
        return f"<ExecutableCALM: {self.task}, {size}>"

    def __getstate__(self) -> dict[str, Any]:
        # A user's fitter may hold its training rows, and a compiled model has no use for it.
        return vars(self) if self._model is None else {**vars(self), "curve_fitter": None}

    @property
    def surrogate(self) -> Model | None:
        """The model, if it is a surrogate."""
        return self.to_model() if self.transform is None else None

    @property
    def n_conditional_interactions(self) -> int:
        """K, the number of (feature, conditioning feature) pairs."""
        return count_interactions(self.partitions)

    @property
    def interactions_info(self) -> dict[str, Any]:
        """`n_features`, `n_columns`, `leaves`, `split_features` and K, in a dict."""
        leaves = {j: len(partition.leaves) for j, partition in self.partitions.items()}
        features = len(self._coding.schema)
        return {
            "n_features": features,
            "n_columns": features - len(leaves) + sum(leaves.values()),
            "leaves": leaves,
            "split_features": {j: p.conditioning_features for j, p in self.partitions.items()},
            "n_conditional_interactions": self.n_conditional_interactions,
        }

    def predict_score(self, X: TableLike) -> Floats:
        """The value, or the positive class's probability. A surrogate's may leave [0, 1].

        Of more than two classes, it is each one's probability.

        Parameters
        ----------
        X : table
            The rows to score.
        """
        if self._model is None:
            return self._ask_fitter(self._coding.encode(X))
        if self._model.link == "logit":
            return self._model.predict_proba(X)[:, 1]
        if self._model.link == "softmax":
            return self._model.predict_proba(X)
        if self._model.link == "log":
            return self._model.predict(X)
        return self._model.decision_function(X)

    def predict(self, X: TableLike) -> NDArray[Any]:
        """The value or, when classifying, the index of the likeliest class.

        Parameters
        ----------
        X : table
            The rows to score.
        """
        score = self.predict_score(X)
        if score.ndim == 2:
            return np.asarray(score.argmax(axis=1))
        return (score > 0.5).astype(np.int64) if self.task == "classification" else score

    def decision_function(self, X: TableLike) -> Floats:
        """The value or its logarithm, the positive class's log-odds, or each class's logit.

        Parameters
        ----------
        X : table
            The rows to score.
        """
        if self._model is not None and self._model.link != "identity":
            return self._model.decision_function(X)
        if self.task == "regression":
            return self.predict_score(X)
        positive = self.predict_score(X).clip(1e-15, 1 - 1e-15)
        return np.asarray(np.log(positive / (1 - positive)))

    def terms(self, output: int | None = None) -> ModelTerms:
        """The model as functions, each feature's term averaging zero over the training rows.

        Parameters
        ----------
        output : int, optional
            Of more than two classes, the index of the one whose terms are wanted.
        """
        if not self._outputs:
            raise NoCurvesError.of(self.curve_fitter)
        return self._outputs[0] if self._model is None else self._model.terms(output)

    def to_model(self) -> Model:
        """The `Model` that is saved, calibrated and served."""
        if self._flaw:
            raise ModelError(self._flaw)
        # Where a curve is a Python function, `Model` refuses it and says why.
        return self._model or self._model_of(self.terms())

    def to_view(self, X: TableLike = None) -> Model:
        """A `Model` to explain and draw, also where `to_model` can give none.

        Parameters
        ----------
        X : table, optional
            Rows to be explained. A curve that is a Python function becomes a broken line, which
            is exact at these rows and close elsewhere.
        """
        if self._model is not None:
            return self._model
        terms, schema = self.terms(), self._coding.schema
        assert self._summary is not None
        coded = np.empty((0, len(schema))) if X is None else self._coding.encode(X)
        points = [
            np.r_[values, _drawn_points(summary.edges)]
            for values, summary in zip(coded.T, self._summary.features, strict=True)
        ]
        return self._model_of(tabulated(terms, schema, points))

    def _model_of(self, terms: ModelTerms | Sequence[ModelTerms]) -> Model:
        return Model(
            terms,
            self._coding.schema,
            classes=self._classes,
            summary=self._summary,
            target=self._target,
            offset=self._offset,
            exposure=self._exposure,
        )

    def _ask_fitter(self, coded: Floats) -> Floats:
        assert self.transform is not None and self.curve_fitter is not None
        schema = self._coding.schema
        is_category = np.array([feature.levels is not None for feature in schema])
        odd = (np.isnan(coded) & ~self._saw_missing | np.isinf(coded) & is_category).any(axis=0)
        if odd.any():
            names = ", ".join(quoted(schema[j].name) for j in np.flatnonzero(odd))
            message = f"the curve fitter was given values that it has not learned, in {names}"
            warnings.warn(message, InputWarning, stacklevel=3)
        return masked_predictions(self.curve_fitter, self.transform, coded)


def _drawn_points(edges: Floats) -> Floats:
    """Points spread evenly over the bins of a histogram."""
    if len(edges) < 2:
        return edges
    places = np.linspace(0, len(edges) - 1, _DRAWN_POINTS)
    return np.asarray(np.interp(places, np.arange(len(edges)), edges))


def _storable_classes(data: TrainingData) -> tuple[tuple[Any, ...] | None, str]:
    """The labels, or else their text and the reason why a file cannot hold them."""
    if data.target is None or data.target.classes is None:
        return (0, 1) if data.task == "classification" else None, ""
    try:
        return checked_classes(data.target.classes), ""
    except ModelError as error:
        return checked_classes(map(str, data.target.classes)), str(error)
