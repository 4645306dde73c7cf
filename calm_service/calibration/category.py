"""A slope and a bias for each category, fitted in one batch."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from calm_service.calibration import amounts, many_classes, restraint
from calm_service.calibration.base import BaseCalibrator
from calm_service.calibration.categories import Categories
from calm_service.calibration.events import Events, has_class_axis, numbers, read_events
from calm_service.calibration.plausibility import check_both_classes, check_fit
from calm_service.calibration.table import CalibrationTable
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Level
from calm_service.errors import InputError, ModelError


class LineCalibrator(BaseCalibrator):
    """A calibrator that applies a link to `slope * score + bias`."""

    @property
    def categories_(self) -> tuple[Level, ...]:
        """The categories, in the order of their first rows."""
        return tuple(self.table().categories)

    @property
    def slopes_(self) -> Floats:
        """A slope for each of `categories_`."""
        return self.table().slopes[:-1]

    @property
    def biases_(self) -> Floats:
        """A bias for each of `categories_` or, for many classes, a row with one for each class."""
        return self.table().biases[:-1]

    @property
    def pooled_slope_(self) -> float:
        """The slope for a row whose category is missing or unseen."""
        return float(self.table().slopes[-1])

    @property
    def pooled_bias_(self) -> Any:
        """The bias for a row whose category is missing or unseen: for many classes, an array."""
        bias = self.table().biases[-1]
        return bias if bias.ndim else float(bias)


class CategoryCalibrator(LineCalibrator):
    """A correction for each category, fitted in one batch.

    Two classes get a slope and a bias. Many classes get a slope, which is one over a temperature,
    and a bias for each class. Counts and amounts get a factor.

    Each category's correction is shrunk toward a common one, which is itself shrunk toward no
    change. How much to shrink is learned from the data, so there is nothing to tune.

    Parameters
    ----------
    link : {"logit", "log"}, default "logit"
        Whether the scores are the logits of classes, or the logarithms of counts or amounts.

    Examples
    --------
    >>> calibrator = CategoryCalibrator().fit([0.3, -1.2], [1, 0], ["law", "physics"])
    >>> calibrator.transform([0.0, 2.0], "law").shape
    (2,)
    """

    def __init__(self, link: Literal["logit", "log"] = "logit") -> None:
        if link not in ("logit", "log"):
            raise ModelError(f'link must be "logit" or "log", but is {link!r}')
        self.link = link
        self._fitted: CalibrationTable | None = None

    @property
    def factors_(self) -> Floats:
        """Under the log link, what the predictions of each of `categories_` are multiplied by."""
        return self._factors()[:-1]

    @property
    def pooled_factor_(self) -> float:
        """Under the log link, the factor for a row whose category is missing or unseen."""
        return float(self._factors()[-1])

    def _factors(self) -> Floats:
        if self.link != "log":
            raise AttributeError('only CategoryCalibrator(link="log") has factors')
        return np.exp(self.table().biases)

    def fit(
        self,
        logits: Any,
        labels: Any,
        category: Any = None,
        *,
        weights: Any = None,
        exposure: Any = None,
    ) -> Self:
        """Fit on rows that the source of the logits was not trained on.

        Parameters
        ----------
        logits : array-like
            The raw scores, as an array, list, series or tensor: log-odds of any shape; logits of
            the shape (rows, classes); or, under the log link, the predictions' logarithms for one
            unit of exposure.
        labels : array-like
            The outcomes: anywhere in [0, 1]; each row's class, as an index into its logits; or
            each row's count or amount.
        category : array-like or scalar, optional
            Each row's category, or one for all. Without it there is one pooled line.
        weights : array-like, optional
            A label that was sampled at 1 in n has the weight n.
        exposure : array-like or scalar, optional
            Under the log link, what each row's prediction is multiplied by. It is needed if the
            calibrator is for a model that has an exposure.

        Returns
        -------
        self

        Raises
        ------
        InputError
            For a bad value, scores that are plainly not logits, categories that are
            identifiers, or labels of one class that the logits make implausible. The
            calibrator stays as it was.
        """
        if self.link == "log":
            events, categories = amounts.read_amounts(logits, labels, category, weights, exposure)
            amounts.check_amounts(events, numbers(logits, "score"))
            table = amounts.fit_amounts(events, categories)
            self._fitted = replace(table, with_exposure=exposure is not None)
            return self
        if exposure is not None:
            raise InputError('an exposure needs CategoryCalibrator(link="log")')
        if has_class_axis(logits, labels):
            events, categories = many_classes.read_classes(logits, labels, category, weights)
            many_classes.check_classes(events)
        else:
            events, categories = _read_two_classes(logits, labels, category, weights)
            check_fit(events)
            check_both_classes(events)
        return self.fit_events(events, categories)

    def fit_events(self, events: Events, categories: Categories) -> Self:
        """Fit on `events` that are already read and checked, of those `categories`."""
        if self.link == "log":
            self._fitted = amounts.fit_amounts(events, categories)
        elif events.logits.ndim == 2:
            self._fitted = many_classes.fit_classes(events, categories)
        else:
            lines = restraint.fit_events(events, len(categories.levels) + 1)
            self._fitted = CalibrationTable.of_lines(categories, lines)
        return self

    def table(self) -> CalibrationTable:
        """The fit, in the form that scoring takes."""
        if self._fitted is None:
            raise ModelError("this CategoryCalibrator is not fitted: call fit first")
        return self._fitted


def _read_two_classes(
    logits: Any, labels: Any, category: Any, weights: Any
) -> tuple[Events, Categories]:
    try:
        return read_events(Categories(), logits, labels, category, weights)
    except InputError as error:
        if "from 0 to 1," not in error.reason or not numbers(labels, "label")[error.row] > 1:
            raise
        advice = (
            'counts and amounts need CategoryCalibrator(link="log"), and many classes a logit each'
        )
        raise InputError(f"{error.reason}: {advice}", error.row, error.column) from None


def fixed_calibrator(table: CalibrationTable) -> CategoryCalibrator:
    """The calibrator whose fit is `table`."""
    calibrator = CategoryCalibrator("log" if table.link == "log" else "logit")
    calibrator._fitted = table
    return calibrator
