"""`CALMRegressor` and `CALMClassifier`: the whole method as scikit-learn estimators."""

import math
import types
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calm_service.data.columns import TableLike, all_columns, column_names
from calm_service.definition.arrays import Floats
from calm_service.definition.terms import ModelTerms
from calm_service.engine.data.targets import Task
from calm_service.engine.data.training import FeatureChoice, TrainingData, as_table
from calm_service.engine.executable import ExecutableCALM
from calm_service.engine.fit import Fit
from calm_service.engine.fitters.contract import MaskedFitter, NoCurvesError
from calm_service.engine.handwritten import WrittenPartitions
from calm_service.engine.progress import progress_bars
from calm_service.engine.registry import Params
from calm_service.engine.settings import FitSettings, LeftOut
from calm_service.errors import InputError
from calm_service.extras import needs_extra
from calm_service.format.file import PathLike
from calm_service.model import Model

with needs_extra("fit"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import NotFittedError
    from sklearn.utils import estimator_html_repr
    from sklearn.utils.validation import check_is_fitted

if TYPE_CHECKING:
    from calm_service.engine.paper.effects.effect import Effect

_PARAMETERS = """offset : str or None, default=None
        The column of `X` that is added to the score as it is. It stays an input when scoring.
    max_conditional_interactions : int or None, default=10
        K, the most (feature, conditioning feature) pairs.
    max_partitions : int or None, default=None
        The most features that are split.
    max_partition_depth : int or None, default=None
        The most splits above a region. `None` is 3 in the search by loss, and 2 in proposals.
    min_heterogeneity_drop : float, default=0.05
        The share of heterogeneity that a proposed split must remove.
    min_r2_gain : float, default=0.01
        What a step must add to the surrogate's R², under `selection="r2_gain"`.
    min_relative_r2_gain : float or None, default=None
        Lowers `min_r2_gain` to this share of what is still unexplained.
    teacher : str, estimator, class, torch module or callable, default="hgb"
        The black box that proposes regions: also `"xgb"`, `"mlp"` or a registered name. Under
        `selection="loss"` it is asked only if it, the effect or the partitioner is changed.
    effect : {"pdp", "ale", "rhale", "shap"} or Effect, default="pdp"
        How the teacher is read.
    partitioner : {"best", "best_level_wise"}, default="best"
        Whether each region of a proposal gets its own split, or each level of the tree one.
    partition_features : {"heterogeneous", "all", "numeric"} or list, default="heterogeneous"
        The features that may be split. The default limits only proposals.
    conditioning_features : {"all", "numeric"} or list, default="all"
        The features that rules may use.
    partitions : dict, Model or None, default=None
        Regions written by hand, by feature, or a model whose regions are kept, matched by name.
        There is then no search.
    selection : {"loss", "r2_gain", "all"}, default="loss"
        Keeps the splits that lower the held-out loss, the proposals that raise the surrogate's
        R², or every proposal.
    selection_target : {"teacher", "y"}, default="teacher"
        What the surrogate explains.
    curve_fitter : str or MaskedFitter, default="boost"
        Also `"ebm"`, `"surrogate"`, a registered name or a fitter.
    teacher_params, effect_params, partitioner_params, curve_fitter_params : dict or None
        Settings for the part that is named.
    schema : dict or None, default=None
        The columns' `feature_names` and `feature_types`, and the `target_name`.
    random_state : int, RandomState or None, default=42
        The seed of every part.
    verbose : int, default=0
        1 shows progress on standard error.

    Attributes
    ----------
    model_ : ExecutableCALM
        The fitted model, with its regions and curve fitter.
    chain_ : CalmSequence or None
        A snapshot for each step of the search.
    partitions_ : dict of int to Partition
        The regions of each feature that is split.
    n_conditional_interactions_ : int
        K, the number of (feature, conditioning feature) pairs.
    interactions_info_ : dict
        The counts of features, columns and leaves, and what each feature is split by.
    n_features_in_ : int
        The number of columns in the training table.
"""


@dataclass(kw_only=True, eq=False, repr=False)
class _CALMEstimator(BaseEstimator):  # type: ignore[misc]
    """All that the regressor and the classifier share. The fields are its parameters."""

    _task: ClassVar[Task]

    max_conditional_interactions: int | None = 10
    max_partitions: int | None = None
    max_partition_depth: int | None = None
    min_heterogeneity_drop: float = 0.05
    min_r2_gain: float = 0.01
    min_relative_r2_gain: float | None = None
    teacher: Any = "hgb"
    effect: Any = "pdp"
    partitioner: str = "best"
    partition_features: FeatureChoice = "heterogeneous"
    conditioning_features: FeatureChoice = "all"
    partitions: WrittenPartitions | None = None
    selection: str = "loss"
    selection_target: str = "teacher"
    curve_fitter: str | MaskedFitter = "boost"
    teacher_params: Params = None
    effect_params: Params = None
    partitioner_params: Params = None
    curve_fitter_params: Params = None
    schema: Any = None
    random_state: Any = 42
    verbose: int = 0
    offset: str | None = None

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """calm-additive's older preset: every proposal is taken, and only numbers are split.

        Parameters
        ----------
        **overrides
            Parameters of the estimator, which take the place of the preset's.
        """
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

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        time: ArrayLike | None = None,
    ) -> Self:
        """Find the regions, and fit a curve in each.

        Parameters
        ----------
        X : table
            An array, a pandas or Polars frame, an Arrow table or a dict of columns. It may have
            text, categories and missing values.
        y : array-like of shape (rows,)
            The target: numbers, or a classifier's labels.
        sample_weight : array-like of shape (rows,), optional
            Counts of cases, sampling weights or exposures. A row of weight 0 is dropped.
        groups : array-like of shape (rows,), optional
            Whom each row belongs to, such as a customer. A group's rows are held out together.
            By default, groups are looked for in `X`.
        time : array-like of shape (rows,), optional
            When each row happened, as dates or numbers. Rows that are in no group are held out
            in whole periods.

        Returns
        -------
        self
        """
        defaults = vars(CALMRegressor() if self._task == "regression" else CALMClassifier())
        settings = FitSettings.of({name: getattr(self, name) for name in defaults}, defaults)
        fit = Fit(settings, self._task, X, y, sample_weight, groups, time)
        with progress_bars(self.verbose > 0) as progress:
            model = fit.run(progress)
        self._fit: Fit | None = fit
        self._names, self._named = list(fit.data.columns), fit.data.named
        self._feature_names = fit.data.names
        self._classes = fit.data.target.classes if fit.data.target else None
        self.model_ = model
        self.chain_ = model.chain
        self.partitions_ = model.partitions
        self.interactions_info_ = model.interactions_info
        self.n_conditional_interactions_ = model.n_conditional_interactions
        self.n_features_in_ = len(self._names)
        return self

    def predict_score(self, X: TableLike) -> Floats:
        """The value, the positive class's probability, or that of each of many classes.

        Parameters
        ----------
        X : table
            The rows to score.
        """
        return self._fitted().predict_score(self._table(X))

    def contributions(self, X: TableLike) -> Floats:
        """Each feature's Shapley value, (rows, features). With `baseline_` they sum to the score.

        Parameters
        ----------
        X : table
            The rows to explain. They are measured against the training rows.
        """
        return self._view(X := self._table(X)).contributions(X)

    def term_values(self, X: TableLike) -> Floats:
        """What each feature's curve reads, (rows, features). They too add up with `baseline_`.

        Parameters
        ----------
        X : table
            The rows to read.
        """
        return self._view(X := self._table(X)).term_values(X)

    def terms(self, output: int | None = None) -> ModelTerms:
        """The model as functions: a curve for each feature and region.

        Parameters
        ----------
        output : int, optional
            Of more than two classes, the index of the one whose terms are wanted.
        """
        return self._fitted().terms(output)

    def to_model(self) -> Model:
        """The `Model` that is saved, calibrated and served."""
        return self._fitted().to_model()

    def save(self, path: PathLike) -> None:
        """Write the model to a `.calm` file.

        Parameters
        ----------
        path : str or path
            The file, which appears whole or not at all.
        """
        self.to_model().save(path)

    def importances(self) -> Floats:
        """Each feature's mean absolute contribution over the training rows."""
        return self._view().importances()

    def curves(self) -> dict[str, list[dict[str, Any]]]:
        """The points that `plot_curves` draws, as `Model.curves` gives them."""
        return self._view().curves()

    def describe_region(self, feature: str | int, region: int) -> str:
        """A region's rule in words.

        Parameters
        ----------
        feature : str or int
            The feature's name or index.
        region : int
            The region's index, as in a reason.
        """
        return self._view().describe_region(feature, region)

    def print_summary(
        self, X: TableLike = None, y: Any = None, *, max_features: int | None = 20
    ) -> None:
        """Print the features by importance, with their regions.

        Parameters
        ----------
        X, y : table and array-like, optional
            Rows on which to measure the model, beside the plain additive one and the teacher.
        max_features : int or None, default=20
            The most features to list.
        """
        from calm_service.render.summary import summary_text

        X = None if X is None else self._table(X)
        rivals = self._fit.rivals(X) if self._fit and X is not None and y is not None else None
        print(summary_text(self._view(X).predictor, X, y, max_features=max_features, rivals=rivals))

    def print_prediction(self, x: Any, *, max_features: int | None = 10) -> None:
        """Print what each feature contributes to one row's score.

        Parameters
        ----------
        x : table, dict, Series or list
            One row.
        max_features : int or None, default=10
            The most features to list. The others are added up.
        """
        self._view(x := self._row(x)).print_prediction(x, max_features=max_features)

    def plot_curves(
        self,
        features: str | int | Sequence[str | int] | None = None,
        *,
        at: Any = None,
        output: int | None = None,
        ncols: int = 3,
        share_y: bool = False,
        max_features: int | None = 12,
        ax: Any = None,
        show_plot: bool = True,
    ) -> Any:
        """Draw a panel for each feature, with a line for each of its regions.

        Parameters
        ----------
        features : str, int or list, optional
            The features to draw. By default they are the most important.
        at : table, dict, Series or list, optional
            One row, to mark on its curves.
        output : int, optional
            The index of the one class to draw, of more than two.
        ncols : int, default=3
            The number of panels side by side.
        share_y : bool, default=False
            Whether all panels have one vertical scale.
        max_features : int or None, default=12
            The most panels, unless `features` are given.
        ax : Axes or list of Axes, optional
            Where to draw each panel. By default there is a new figure.
        show_plot : bool, default=True
            Whether to show and return the figure, or to return (figure, axes) unshown.
        """
        at = None if at is None else self._row(at)
        return self._view(at).plot_curves(
            features,
            at=at,
            output=output,
            ncols=ncols,
            share_y=share_y,
            max_features=max_features,
            ax=ax,
            show_plot=show_plot,
        )

    def plot_importance(
        self, *, max_features: int | None = 15, ax: Any = None, show_plot: bool = True
    ) -> Any:
        """Draw a bar for each of the most important features.

        Parameters
        ----------
        max_features : int or None, default=15
            The most bars.
        ax : Axes, optional
            Where to draw. By default there is a new figure.
        show_plot : bool, default=True
            Whether to show and return the figure, or to return (figure, axes) unshown.
        """
        return self._view().plot_importance(max_features=max_features, ax=ax, show_plot=show_plot)

    def plot_prediction(
        self, x: Any, *, max_features: int | None = 10, ax: Any = None, show_plot: bool = True
    ) -> Any:
        """Draw one row's contributions as a waterfall, from the baseline to the score.

        Parameters
        ----------
        x : table, dict, Series or list
            One row.
        max_features : int or None, default=10
            The most bars. The other features are added up.
        ax : Axes, optional
            Where to draw. By default there is a new figure.
        show_plot : bool, default=True
            Whether to show and return the figure, or to return (figure, axes) unshown.
        """
        return self._view(x := self._row(x)).plot_prediction(
            x, max_features=max_features, ax=ax, show_plot=show_plot
        )

    def plot_reliability(
        self,
        X: TableLike,
        y: Any,
        *,
        by: str | None = None,
        max_categories: int | None = 8,
        ax: Any = None,
        show_plot: bool = True,
    ) -> Any:
        """Draw a classifier's observed frequencies against its predicted probabilities.

        Parameters
        ----------
        X, y : table and array-like
            The rows, and their labels.
        by : str, optional
            A feature whose largest levels each get a panel too.
        max_categories : int or None, default=8
            The most such panels.
        ax : Axes or list of Axes, optional
            Where to draw. By default there is a new figure.
        show_plot : bool, default=True
            Whether to show and return the figure, or to return (figure, axes) unshown.
        """
        return self._view(X := self._table(X)).plot_reliability(
            X, y, by=by, max_categories=max_categories, ax=ax, show_plot=show_plot
        )

    def save_report(
        self, path: PathLike, X: TableLike = None, y: Any = None, *, title: str | None = None
    ) -> None:
        """Write a report as one HTML file that works offline.

        Parameters
        ----------
        path : str or path
            The file to write.
        X : table, optional
            Rows whose drift from the training rows is shown.
        y : array-like, optional
            Their labels, which add the model's accuracy.
        title : str, optional
            The page's heading.
        """
        X = None if X is None else self._table(X)
        self._view(X).save_report(path, X, y, title=title)

    @property
    def baseline_(self) -> Any:
        """The training rows' mean raw score, less any offset. Many classes have one each."""
        return self._view().intercept

    @property
    def feature_importances_(self) -> Floats:
        """`importances()` as shares that sum to 1, or zeros for a constant model.

        There is one for each column of `X`. That of an offset or an exposure is 0.
        """
        own, importances = self.importances(), np.zeros(self.n_features_in_)
        importances[np.isin(self._names, self._feature_names)] = own
        return importances / (float(importances.sum()) or 1.0)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The columns' names. As in scikit-learn, it is absent after a fit on a bare array."""
        self._fitted()
        if not self._named:
            raise AttributeError("an estimator fitted on an array has no feature_names_in_")
        return np.array(self._names, dtype=object)

    @property
    def teacher_(self) -> Any:
        """The teacher. It is fitted on first use, if the search did not need it."""
        return self.effect_.probe.teacher.fitted

    @property
    def effect_(self) -> "Effect":
        """The teacher's effect on the training rows, computed as it is read."""
        return self._kept_fit("effect_ or teacher_").effect

    @property
    def data_(self) -> TrainingData:
        """The training rows as they were coded. Their `cases` say how they were held out."""
        return self._kept_fit("data_").data

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "model_" in state:
            state["_fit"] = None
            if not isinstance(self.effect, str):
                state["effect"] = LeftOut()
            if _may_hold_rows(self.teacher):
                state["teacher"] = LeftOut()
        return state

    def _repr_html_(self) -> str:
        try:
            return self._view()._repr_html_()
        except (NotFittedError, NoCurvesError):
            return str(estimator_html_repr(self))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _fitted(self) -> ExecutableCALM:
        check_is_fitted(self, "model_")
        return self.model_

    def _kept_fit(self, wanted: str) -> Fit:
        self._fitted()
        if self._fit is None:
            raise AttributeError(f"a pickled estimator keeps no training rows, so no {wanted}")
        return self._fit

    def _view(self, X: TableLike = None) -> Model:
        return self._fitted().to_view(X)

    def _row(self, x: Any) -> TableLike:
        from calm_service.analysis.rows import row_as_table

        return self._table(row_as_table(x))

    def _table(self, X: TableLike) -> TableLike:
        """`X` as the model takes it, refused in scikit-learn's words if its width is wrong."""
        self._fitted()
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
        if names is not None:
            message = "the model was fitted on an array, so X is read by position"
            warnings.warn(message, stacklevel=3)
        elif expected == self._feature_names:
            return X
        return dict(zip(expected, all_columns(X), strict=True))


@dataclass(kw_only=True, eq=False, repr=False)
class CALMRegressor(RegressorMixin, _CALMEstimator):  # type: ignore[misc]
    __doc__ = f"""A regressor that is a sum of curves: one for each feature, or each of its regions.

    Parameters
    ----------
    loss : {{"squared_error", "poisson", "gamma", "tweedie", "auto"}}, default="squared_error"
        Poisson's, the Gamma and Tweedie's are for counts, amounts above 0, and amounts that may
        be 0. They have a log link, so each term is a factor. "auto" is "poisson" where that lowers
        the held-out squared error, and else "squared_error"; the summary says which.
    power : float, default=1.5
        The Tweedie loss's power, from 1 to 2.
    exposure : str or None, default=None
        Under a log link, the column of `X` that multiplies the prediction, such as years insured.
        `y` is then each row's total. The column stays an input when scoring.
    {_PARAMETERS}
    Examples
    --------
    >>> estimator = CALMRegressor(max_conditional_interactions=3).fit(X, y)
    >>> estimator.save("rides.calm")
    """

    _task = "regression"

    loss: str = "squared_error"
    power: float = 1.5
    exposure: str | None = None

    def predict(self, X: TableLike) -> Floats:
        """The predicted value of each row.

        Parameters
        ----------
        X : table
            The rows to score.
        """
        return self.predict_score(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
        return tags


class CALMClassifier(ClassifierMixin, _CALMEstimator):  # type: ignore[misc]
    __doc__ = f"""A classifier whose log-odds are a sum of curves. Many classes have a sum each.

    Parameters
    ----------
    {_PARAMETERS}
    Examples
    --------
    >>> estimator = CALMClassifier().fit(X, y)
    >>> risk = estimator.predict_proba(X)[:, 1]
    """

    _task = "classification"

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels in order. Of two, the second is the positive class."""
        self._fitted()
        assert self._classes is not None
        return self._classes

    def predict(self, X: TableLike) -> NDArray[Any]:
        """The likeliest label of each row.

        Parameters
        ----------
        X : table
            The rows to score.
        """
        return np.asarray(self.classes_[self._fitted().predict(self._table(X))])

    def predict_proba(self, X: TableLike) -> Floats:
        """Each class's probability, (rows, classes).

        Parameters
        ----------
        X : table
            The rows to score.
        """
        chances = self.predict_score(X).clip(0, 1)
        return chances if chances.ndim == 2 else np.column_stack([1 - chances, chances])

    def predict_log_proba(self, X: TableLike) -> Floats:
        """Each class's log probability, (rows, classes). It comes from the scores, so is finite.

        Parameters
        ----------
        X : table
            The rows to score.
        """
        scores = self.decision_function(X)
        if scores.ndim == 2:
            return np.asarray(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
        return np.asarray(-np.logaddexp(0, np.outer(scores, [1, -1])))

    def decision_function(self, X: TableLike) -> Floats:
        """The log-odds of the positive class or, of more than two classes, each one's logit.

        Parameters
        ----------
        X : table
            The rows to score.
        """
        return self._fitted().decision_function(self._table(X))


def _may_hold_rows(teacher: Any) -> bool:
    """Whether `teacher` is trained already, or a closure, which cannot be pickled at all."""
    if isinstance(teacher, types.FunctionType):
        return "<" in teacher.__qualname__
    if isinstance(teacher, str):
        return False
    from calm_service.engine.paper.teachers.teacher import is_ready

    return is_ready(teacher)
