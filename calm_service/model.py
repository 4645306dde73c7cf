"""`Model`: a fitted CALM, ready to score, explain, draw and save."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calm_service.calibration.table import Calibrator
from calm_service.data.coding import encode
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.definition import Definition
from calm_service.definition.inputs import Inputs
from calm_service.definition.output import Output
from calm_service.definition.provenance import Provenance
from calm_service.definition.schema import Feature, Schema, checked_schema
from calm_service.definition.summary import Summary
from calm_service.definition.terms import Link, ModelTerms
from calm_service.errors import InputError, ModelError
from calm_service.extras import needs_extra
from calm_service.format import calibrators, codec, file
from calm_service.scoring.checks import (
    logit_columns,
    reason_groups,
    row_shares,
    warn_of_foreign_categories,
)
from calm_service.scoring.predictor import Predictor, Wanted, measure, summarize
from calm_service.scoring.scores import Direction, Options, Scores, check_reasons

_PLAIN = Options()
_SCORE, _PREDICTION = Wanted(score=True), Wanted(prediction=True)


class Model:
    """A sum of one curve for each feature and region. Immutable, thread-safe and picklable.

    Models come from `load`, `import_model` or an estimator's `to_model()`, and can be made by hand.

    Wherever a method takes `X`, that is a 2-D NumPy array, a pandas or Polars frame, an Arrow table
    or batch, or a dict of columns. Named columns match by name, and an array's are in the order of
    `input_names`.

    Parameters
    ----------
    terms : ModelTerms or sequence of ModelTerms
        What is added up. Under the softmax link, each class has its own.
    schema : iterable of Feature or str
        The features, in order. A bare name stands for a number.
    classes : sequence, optional
        A classifier's labels. Of two, the second is the positive one.
    summary : Summary, optional
        Another model's summary of the training rows.
    target : str, optional
        The name of what is predicted.
    offset : str, optional
        The column that is added to the score as it is.
    exposure : str, optional
        Under the log link, the column that multiplies the prediction.
    provenance : Provenance, optional
        How the model was made.

    Examples
    --------
    >>> curve = FeatureTerms.unsplit(0, Curve([0.5], [-40, 60]))
    >>> Model(ModelTerms(190, "identity", [curve]), ["temp"]).predict({"temp": [0.2, 0.9]})
    array([150., 250.])
    """

    predictor: Predictor

    def __init__(
        self,
        terms: ModelTerms | Sequence[ModelTerms],
        schema: Iterable[Feature | str],
        *,
        classes: Sequence[Any] | NDArray[Any] | None = None,
        summary: Summary | None = None,
        target: str | None = None,
        offset: str | None = None,
        exposure: str | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        inputs = Inputs(checked_schema(schema), offset, exposure)
        outputs = (terms,) if isinstance(terms, ModelTerms) else tuple(terms)
        output = Output(None if classes is None else tuple(classes), target)
        definition = Definition(inputs, outputs, output, summary, provenance=provenance)
        vars(self).update(predictor=Predictor(definition))

    @classmethod
    def _of(cls, predictor: Predictor) -> "Model":
        model = cls.__new__(cls)
        vars(model).update(predictor=predictor)
        return model

    def _redefined(self, **changes: Any) -> "Model":
        old = self.predictor
        if self.logit_source is not None:
            raise ModelError("a calibrator alone has no features to explain")
        new = Predictor(replace(old.definition, **changes))
        return self._of(
            new.with_calibrator(old.calibrator, old.calibrate_by, old.calibrator_revision)
        )

    @classmethod
    def of_logits(
        cls,
        calibrator: Calibrator,
        *,
        source: str = "",
        classes: Sequence[Any] | None = None,
        columns: Sequence[str] | None = None,
    ) -> "Model":
        """A calibrator alone, with the inputs `logit`, or one for each class, and `category`.

        Parameters
        ----------
        calibrator : a calibrator
            It is copied.
        source : str, default=""
            Names whatever produces the logits. It decides the digest, so give each producer its
            own to keep their feedback apart.
        classes : sequence, optional
            With a logit for each class, their labels. The default is 0, 1, 2 and so on.
        columns : sequence of str, optional
            The names of those logits' inputs. The default is `logit_` and then the label.
        """
        names = logit_columns(calibrator, classes, columns)
        model = cls._of(Predictor(Definition.of_logits(source, names, classes)))
        return model.with_calibrator(calibrator, by="category")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a Model is immutable, so {name} cannot be set")

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[bytes, int]]:
        return Model.from_bytes, (self.to_bytes(), self.calibrator_revision)

    def __repr__(self) -> str:
        task = "regressor" if self.classes is None else "classifier"
        size = f"{len(self.schema)} features, K={self.n_conditional_interactions}"
        return f"<Model: {task}, {size}, digest {self.digest[:12]}>"

    # What the model is

    @property
    def definition(self) -> Definition:
        """Everything but the calibrator, as frozen values."""
        return self.predictor.definition

    def terms(self, output: int | None = None) -> ModelTerms:
        """The intercept, the link, the curves and the pairs.

        Parameters
        ----------
        output : int, optional
            Of many classes, the index of the one whose terms are wanted.
        """
        if output is None and len(self.definition.terms) > 1:
            raise ModelError("each class has its own terms, so give the class's index")
        return self.definition.terms[output or 0]

    @property
    def schema(self) -> Schema:
        """Each `Feature`, in order."""
        return self.definition.schema

    @property
    def inputs(self) -> Schema:
        """A `Feature` for each of `input_names`."""
        return self.predictor.inputs

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the columns of `contributions`."""
        return self.definition.feature_names

    @property
    def input_names(self) -> tuple[str, ...]:
        """The features; then any offset, exposure, and further column for the calibrator."""
        return self.predictor.input_names

    @property
    def term_names(self) -> tuple[str, ...]:
        """The names of the columns of `term_values`: the features, then each pair as `a & b`."""
        return self.definition.term_names

    @property
    def reason_names(self) -> tuple[str, ...]:
        """What `Reasons.feature` indexes: the reason groups, and the features that are in none."""
        return self.definition.reason_names

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels, or `None` for a regressor. Of two, the second is the positive one."""
        return self.definition.classes

    @property
    def summary(self) -> Summary | None:
        """How the training rows were spread."""
        return self.predictor.summary

    @property
    def provenance(self) -> Provenance | None:
        """How the model was made."""
        return self.definition.provenance

    @property
    def target(self) -> str | None:
        """The name of what is predicted."""
        return self.definition.target

    @property
    def logit_source(self) -> str | None:
        """For a calibrator alone, what produces its logits. Otherwise `None`."""
        return self.definition.logit_source

    @property
    def link(self) -> Link:
        """How the raw score becomes a prediction."""
        return self.definition.link

    @property
    def intercept(self) -> Any:
        """What `term_values` are added to: a float or, for many classes, an array."""
        return _by_class([terms.intercept for terms in self.definition.terms])

    @property
    def baseline(self) -> Any:
        """What `contributions` are added to: the intercept, until `with_baseline` is called."""
        return _by_class(self.predictor.baseline.tolist())

    @property
    def n_conditional_interactions(self) -> int:
        """K: the number of (feature, conditioning feature) pairs, and of pair tables."""
        return self.definition.terms[0].n_conditional_interactions

    @property
    def digest(self) -> str:
        """A hash of whatever decides the raw score. Calibration leaves it unchanged."""
        return self.predictor.digest

    @property
    def checksum(self) -> str:
        """A hash of the whole file. Unlike the digest, it covers the calibrator and baseline."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @property
    def calibrator(self) -> Any:
        """A copy of the calibrator, or `None`."""
        return copy.deepcopy(self.predictor.calibrator)

    @property
    def calibrate_by(self) -> str | None:
        """The input that holds the calibrator's category."""
        return self.predictor.calibrate_by

    @property
    def calibrator_revision(self) -> int:
        """0, unless a worker has learned this calibrator from feedback."""
        return self.predictor.calibrator_revision

    # Models made from this one

    def with_calibrator(self, calibrator: Calibrator | None, by: str | None = None) -> "Model":
        """This model, with another calibrator in place of its own.

        Parameters
        ----------
        calibrator : a calibrator or None
            It is copied. `None` leaves the model uncalibrated.
        by : str, optional
            The feature, or the further column, that holds each row's category.
        """
        predictor = self.predictor.with_calibrator(calibrator, by)
        warn_of_foreign_categories(predictor)
        return self._of(predictor)

    def revised(self, calibrator: Calibrator, revision: int) -> "Model":
        """This model, with the `calibrator` that a worker has learned as that `revision`."""
        return self._of(self.predictor.with_calibrator(calibrator, self.calibrate_by, revision))

    def with_baseline(self, X: TableLike, weights: ArrayLike | None = None) -> "Model":
        """This model, with contributions, reasons and importances measured against other rows.

        The scores and the digest stay as they are, and `baseline` becomes the rows' mean score.
        Only statistics of the rows are kept.

        Parameters
        ----------
        X : table
            The rows to compare with, such as the applicants who only just passed.
        weights : array of shape (rows,), optional
            How much each row counts.
        """
        coded = encode(X, self.schema, len(self.input_names) - len(self.schema))
        shares = row_shares(len(coded), weights)
        return self._redefined(baseline=measure(self.definition, coded, shares))

    def with_reason_groups(self, groups: Mapping[str, Iterable[str]]) -> "Model":
        """This model, with some features' contributions added up and given as one reason.

        Parameters
        ----------
        groups : mapping of str to iterable of str
            Each group's name, and its features. They replace any earlier groups, and a feature
            that is in none stays a reason of its own.

        Examples
        --------
        >>> model.with_reason_groups({"Late payments": ["late_30", "late_90"]}).reason_names
        ('income', 'Late payments', 'age')
        """
        return self._redefined(reason_groups=reason_groups(groups, self.feature_names))

    def simplified(
        self, X: TableLike, y: Any = None, max_steps: int = 8, *, weights: ArrayLike | None = None
    ) -> "Model":
        """This model, with each curve merged into a few bands that have round edges.

        Regions, monotone constraints and special values are kept. A calibrator and a baseline are
        left out, with a warning.

        Parameters
        ----------
        X : table
            The rows that decide the bands, and that contributions are measured on.
        y : array-like of shape (rows,), optional
            Their labels, to refit the bands to. Without them, the bands are fitted to this model.
        max_steps : int, default=8
            The most bands of a curve, or of a pair's side, beside those of missing, unseen and
            special values.
        weights : array of shape (rows,), optional
            How much each row counts. After a weighted fit, they or its column of `X` are needed.
        """
        from calm_service.editing.simplifying import simplified

        return self._of(simplified(self.predictor, X, y, max_steps, weights))

    def with_curve(
        self,
        feature: str | int,
        curve: Curve,
        region: int | None = None,
        *,
        output: int | None = None,
    ) -> "Model":
        """This model, with another curve for one feature.

        A calibrator, a baseline and a constraint that no longer holds are left out, with a warning.

        Parameters
        ----------
        feature : str or int
            The feature's name or index.
        curve : Curve
            Missing and special values that it does not provide for keep what they had.
        region : int, optional
            The region, as `describe_region` counts them; -1 is the fallback. Without one, the
            curve holds in every region.
        output : int, optional
            Of many classes, the index of the one whose curve it is.
        """
        from calm_service.editing.curves import with_curve

        return self._of(with_curve(self.predictor, feature, curve, region, output))

    def fitted_on(
        self, coded: Floats, weights: Floats | None = None, provenance: Provenance | None = None
    ) -> "Model":
        """This model, with a summary of its `coded` training rows and their `weights`, and with
        that `provenance`."""
        summary = summarize(self.definition, coded, row_shares(len(coded), weights))
        return self._redefined(summary=summary, provenance=provenance)

    # Scoring

    def score_batch(
        self,
        X: TableLike,
        *,
        contributions: bool = False,
        reasons: int = 0,
        direction: Direction = "up",
        strict: bool = False,
        term_values: bool = False,
    ) -> Scores:
        """Every result for a table, in one pass.

        Parameters
        ----------
        X : table
            The rows to score.
        contributions : bool, default=False
            Whether to add each feature's Shapley value.
        reasons : int, default=0
            How many of each row's largest contributions to add.
        direction : {"up", "down", "either"}, default="up"
            Whether the reasons are those that raise the score, lower it, or move it most.
        strict : bool, default=False
            Whether to refuse unseen levels, and missing values that the model has not learned.
        term_values : bool, default=False
            Whether to add what each term reads on its curve or table.
        """
        if reasons or direction != "up":
            check_reasons(reasons, direction)
        flags = bool(contributions), bool(term_values)
        return self.predictor.score(X, Options(*flags, reasons or 0, direction, bool(strict)))

    def predict(self, X: TableLike) -> NDArray[Any]:
        """For each row of `X`, the value, or the label of the likeliest class once calibrated."""
        return self.predictor.run(X, _PLAIN, _PREDICTION, warns=True).prediction

    def predict_proba(self, X: TableLike) -> Floats:
        """Each class's probability for each row of `X`, calibrated where there is a calibrator."""
        if self.classes is None:
            raise ModelError("a regressor has no probabilities; use predict")
        return self.predictor.run(X, _PLAIN, Wanted(probabilities=2), warns=True).probability

    def decision_function(self, X: TableLike) -> Floats:
        """The raw score of each row of `X`: the value, its logarithm, or the log-odds."""
        return self.predictor.run(X, _PLAIN, _SCORE, warns=True).score

    def contributions(self, X: TableLike) -> Floats:
        """Each feature's Shapley value for each row of `X`.

        With `baseline`, and any offset, they sum to the raw score. A feature that chooses another's
        region gets its share of that term. The shape is (rows, features) or, for many classes,
        (rows, features, classes).
        """
        return self.predictor.run(
            X, Options(contributions=True), Wanted(), warns=True
        ).contributions

    def term_values(self, X: TableLike) -> Floats:
        """What each term reads on its curve or table, for each row of `X`.

        With `intercept`, and any offset, they sum to the raw score. The shape is (rows, terms) or,
        for many classes, (rows, terms, classes).
        """
        return self.predictor.run(X, Options(term_values=True), Wanted(), warns=True).term_values

    def bad_rows(self, X: TableLike, strict: bool = False) -> list[InputError]:
        """The first fault of each row of `X` that `score_batch` refuses with that `strict`."""
        return self.predictor.bad_rows(X, strict)

    # Views. Each imports its module when it is called, so that scoring alone loads none of them.

    def importances(self) -> Floats:
        """Measure how much each feature moves the score.

        Returns
        -------
        ndarray of shape (features,)
            The mean absolute contribution over the baseline's rows, averaged over the classes
            where there are many. A model with no rows to go by gives its terms' ranges.
        """
        from calm_service.analysis.importance import importances

        return importances(self.predictor)

    def describe_region(self, feature: str | int, region: int) -> str:
        """Put the region of a reason in words.

        Parameters
        ----------
        feature : str or int
            An entry of `Reasons.feature`, which indexes `reason_names`, or the name of a feature
            or of a reason group.
        region : int
            The matching entry of `Reasons.region`.

        Returns
        -------
        str
            The rule. It is empty for a feature with one curve, a group and an empty place.
        """
        from calm_service.analysis.regions import describe_region

        return describe_region(self.definition, feature, region)

    def curves(self) -> dict[str, list[dict[str, Any]]]:
        """Give the points that `plot_curves` draws.

        Returns
        -------
        dict
            For each of `term_names`, a dict for each region, and for each "class" where there
            are many. It has the "region" in words, and its training rows "n" or `None`.
            A feature's has the points "x" and "y"; for a category, "x" is the place of each of
            its "levels". A pair's has the matrix "values", and its "rows" and "columns" in words.
        """
        from calm_service.render.points import curve_points

        return curve_points(self.predictor)

    def print_summary(
        self, X: TableLike = None, y: Any = None, *, max_features: int | None = 20
    ) -> None:
        """Print what the model is, and its features by importance with their regions.

        Parameters
        ----------
        X : table, optional
            Rows on which to measure the accuracy.
        y : array-like of shape (rows,), optional
            Their labels. A row whose label is missing is left out.
        max_features : int or None, default=20
            The most features, and the most pairs, to list. `None` lists all.
        """
        from calm_service.render.summary import summary_text

        print(summary_text(self.predictor, X, y, max_features=max_features))

    def print_prediction(self, x: Any, *, max_features: int | None = 10) -> None:
        """Print one row's score as the baseline plus its contributions, largest first.

        With many classes, the score is that of the predicted class.

        Parameters
        ----------
        x : table, dict, Series or sequence
            One row.
        max_features : int or None, default=10
            The most features and reason groups to list. The others are added up as one.
        """
        from calm_service.render.explanation import explanation_text

        print(explanation_text(self.predictor, x, max_features))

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
        """Draw the terms: a line for each region of a feature, and a heat map for a pair.

        With many classes, each region has a panel with a line for each class.

        Parameters
        ----------
        features : str, int or a sequence of them, optional
            The terms to draw, from `term_names`. The default is the most important ones.
        at : table, dict, Series or sequence, optional
            One row, to mark where it reads its `term_values`.
        output : int, optional
            The index of the one class to draw, for a model of many classes.
        ncols : int, default=3
            The number of columns of panels.
        share_y : bool, default=False
            Whether all panels have one scale.
        max_features : int or None, default=12
            The most terms to draw where `features` is not given.
        ax : Axes or a sequence of Axes, optional
            Axes for each panel, in place of a new figure.
        show_plot : bool, default=True
            Whether to show a new figure.

        Returns
        -------
        Figure, or (Figure, axes) if `show_plot` is false
        """
        from calm_service.render.plots.curves import CurveOptions, plot_curves

        options = CurveOptions(features, at, output, ncols, share_y, max_features)
        return plot_curves(self.predictor, options, ax, show_plot)

    def plot_importance(
        self, *, max_features: int | None = 15, ax: Any = None, show_plot: bool = True
    ) -> Any:
        """Draw the `importances` as bars, largest first.

        Parameters
        ----------
        max_features : int or None, default=15
            The most features to draw.
        ax : Axes, optional
            The axes to draw on, in place of a new figure.
        show_plot : bool, default=True
            Whether to show a new figure.

        Returns
        -------
        Figure, or (Figure, Axes) if `show_plot` is false
        """
        from calm_service.render.plots.bars import plot_importance

        return plot_importance(self.predictor, max_features, ax, show_plot)

    def plot_prediction(
        self, x: Any, *, max_features: int | None = 10, ax: Any = None, show_plot: bool = True
    ) -> Any:
        """Draw one row's contributions as a waterfall, from the baseline to the score.

        Parameters
        ----------
        x : table, dict, Series or sequence
            One row.
        max_features : int or None, default=10
            The most features and reason groups to draw. The others are added up as one.
        ax : Axes, optional
            The axes to draw on, in place of a new figure.
        show_plot : bool, default=True
            Whether to show a new figure.

        Returns
        -------
        Figure, or (Figure, Axes) if `show_plot` is false
        """
        from calm_service.render.plots.bars import plot_prediction

        return plot_prediction(self.predictor, x, max_features, ax, show_plot)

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
        """Draw observed against predicted probability, before and after calibration.

        With many classes, the probability is that of the predicted class.

        Parameters
        ----------
        X : table
            The rows to score.
        y : array-like of shape (rows,)
            Their labels. A row whose label is missing is left out.
        by : str, optional
            A feature whose levels get a panel each, beside that of all the rows. The default is
            the calibrator's category.
        max_categories : int or None, default=8
            The most such panels. The largest categories are kept.
        ax : Axes or a sequence of Axes, optional
            Axes for each panel, in place of a new figure.
        show_plot : bool, default=True
            Whether to show a new figure.

        Returns
        -------
        Figure, or (Figure, axes) if `show_plot` is false
        """
        from calm_service.analysis.evaluation import evaluate
        from calm_service.render.plots.reliability import plot_reliability

        return plot_reliability(evaluate(self.predictor, X, y), by, max_categories, ax, show_plot)

    def save_report(
        self,
        path: file.PathLike,
        X: TableLike = None,
        y: Any = None,
        *,
        weights: ArrayLike | None = None,
        by: str | Sequence[str] | Mapping[str, Any] | None = None,
        cutoff: float | None = None,
        approve: Literal["below", "above"] = "below",
        reasons: int = 4,
        title: str | None = None,
    ) -> None:
        """Write the validation report: one HTML page that works offline, or its figures as JSON.

        Parameters
        ----------
        path : str or path-like
            The file to write, as JSON if it ends in `.json`. It appears whole or not at all.
        X : table, optional
            Rows, which add their drift from the training rows and how often each reason is given.
        y : array-like of shape (rows,), optional
            Their labels, which add accuracy with intervals, and actual against expected.
        weights : array of shape (rows,), optional
            How many rows each stands for.
        by : str, list of str, or dict of columns, optional
            Columns of `X`, features or not, for whose values the figures are also given.
        cutoff : float, optional
            A probability of the positive class, or a prediction per unit of exposure. It adds
            approval rates.
        approve : {"below", "above"}, default="below"
            Whether rows below the cut-off are approved, or those at it and above.
        reasons : int, default=4
            How many reasons a row is given.
        title : str, optional
            The heading. The default is the file's name.
        """
        from calm_service.analysis.validation import Study
        from calm_service.render.report.page import write_report

        write_report(
            self.predictor, path, X, Study(y, weights, by, cutoff, approve, reasons), title
        )

    def _repr_html_(self) -> str:
        from calm_service.render.summary import summary_html

        return summary_html(self.predictor)

    # Files

    def to_table(
        self,
        X: TableLike = None,
        *,
        weights: ArrayLike | None = None,
        points: Sequence[float] | None = None,
    ) -> Any:
        """The whole model as an Arrow table, with a row for each band of each curve.

        Parameters
        ----------
        X : table, optional
            Rows whose share in each band is counted. Without them, it is estimated.
        weights : array of shape (rows,), optional
            How much each of those rows counts.
        points : three floats, optional
            Adds a scorecard's points. `(600, 50, 20)` gives 600 at odds of 50 to 1 against the
            positive class, and 20 more at twice those odds.
        """
        from calm_service.export.table.writing import BandTable

        return BandTable.of(self.predictor, self.to_bytes(), X, weights, points).to_arrow()

    @classmethod
    def from_table(
        cls, table: TableLike, X: TableLike = None, *, weights: ArrayLike | None = None
    ) -> "Model":
        """The model in a table like that of `to_table`, which may have been edited.

        Parameters
        ----------
        table : Arrow table, frame or dict of columns
            A gap, an overlap or a cell that cannot be read raises an `InputError` that names it.
        X : table, optional
            Rows to summarize the model on. Without them, what an edit does to the summary is
            estimated.
        weights : array of shape (rows,), optional
            How much each of those rows counts.
        """
        from calm_service.export.table.reading import ImportedTable

        imported = ImportedTable.of(table, lambda data: cls.from_bytes(data).predictor)
        return cls._of(imported.predictor(X, weights))

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        *,
        reasons: int = 0,
        direction: Direction = "up",
        prefix: str = "",
        points: Sequence[float] | None = None,
    ) -> str:
        """Write one query that gives a table's columns, and then those of `Scores`.

        A row that `score_batch` would refuse gets NULL in each score column, and 4 in `flags`.

        Parameters
        ----------
        table : str or sequence of str
            The table or view, such as `"risk.applicants"`. A name that itself has a dot goes in a
            sequence of the parts.
        dialect : {"duckdb", "postgresql", "sqlite", "spark"}, default="duckdb"
            The engine that will run the query.
        reasons : int, default=0
            How many of each row's largest contributions to add.
        direction : {"up", "down", "either"}, default="up"
            Whether the reasons are those that raise the score, lower it, or move it most.
        prefix : str, default=""
            Put before each score column's name, for a table that has such names already.
        points : three floats, optional
            Adds the column `points`: the raw score, with any offset, on that scale of `to_table`.

        Raises
        ------
        ModelError
            If the engine cannot hold one of the model's names, or tell two of them apart.
        """
        from calm_service.export.sql.query import scoring_query

        return scoring_query(self.predictor, table, dialect, reasons, direction, prefix, points)

    def to_onnx(self, *, prefix: str = "", missing_text: str = "") -> Any:
        """Write the model in standard ONNX operators, in double precision. It needs the onnx extra.

        There is an input for each of `input_names`: strings for text, and otherwise doubles, with
        NaN for a missing value. A row that `score_batch` would refuse makes the run fail.

        Parameters
        ----------
        prefix : str, default=""
            Put before each output's name, for a model that has an input of such a name.
        missing_text : str, default=""
            What stands for a null in a text input that has no such level.

        Returns
        -------
        onnx.ModelProto
            Its outputs are `prediction`, `score`, a classifier's `probability`, and `flags`.
        """
        with needs_extra("onnx"):
            from calm_service.export.onnx.model import onnx_model

        return onnx_model(self.predictor, prefix, missing_text)

    def save(self, path: file.PathLike) -> None:
        """Write a `.calm` file at `path`. It appears whole or not at all."""
        data = self.to_bytes()
        with file.atomic_write(path) as temporary:
            temporary.write_bytes(data)

    def to_bytes(self) -> bytes:
        """The contents of the model's `.calm` file."""
        message = codec.to_message(self.definition)
        if self.predictor.calibrator is not None:
            message.calibrator.CopyFrom(calibrators.to_message(self.predictor.calibrator))
        if self.calibrate_by is not None:
            message.calibrate_by = self.calibrate_by
        return file.pack(message)

    @classmethod
    def from_bytes(cls, data: bytes, revision: int = 0) -> "Model":
        """The model in `data`, the contents of a `.calm` file, with that calibrator `revision`."""
        message = file.unpack(data)
        predictor = Predictor(codec.from_message(message))
        if message.HasField("calibrator"):
            by = message.calibrate_by if message.HasField("calibrate_by") else None
            calibrator = calibrators.from_message(message.calibrator)
            predictor = predictor.with_calibrator(calibrator, by, revision)
        return cls._of(predictor)


def _by_class(values: list[float]) -> Any:
    return values[0] if len(values) == 1 else np.array(values)


def load(path: file.PathLike) -> Model:
    """Read a model.

    Parameters
    ----------
    path : str or path
        A `.calm` file of this or any earlier release.

    Raises
    ------
    ModelError
        If the file is damaged or inconsistent, with the reason.
    """
    try:
        return Model.from_bytes(file.read_bytes(path))
    except (InputError, ModelError) as error:
        raise ModelError(f"{path} cannot be loaded: {error}") from None
