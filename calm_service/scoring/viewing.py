"""The methods that show a model: text, plots, a report and a notebook's view."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from calm_service.errors import InputError
from calm_service.model.arrays import Floats
from calm_service.storage.file import PathLike
from calm_service.tables.columns import TableLike

if TYPE_CHECKING:
    from calm_service.scoring.examining import Evaluation, Viewable
    from calm_service.views.card import ModelCard
    from calm_service.views.explanation import Explanation


class ModelViews:
    """Each method imports its view when called, so that scoring alone loads none of them.

    `x` and `at` are one row: a table of one row, a dict or Series of values, or a list of them.

    A plot draws on `ax` where that is given, and otherwise shows a new figure. It returns the
    figure or, with `show_plot=False`, shows nothing and returns (figure, axes).
    """

    def _viewed(self) -> "Viewable":
        """The model to show. An estimator gives the one that it fitted."""
        return cast("Viewable", self)

    def _table(self, X: TableLike) -> TableLike:
        """`X` as that model takes it."""
        return X

    def _rivals(self, X: TableLike) -> dict[str, Floats]:
        """Other models' values or probabilities for `X`, to measure beside this one's."""
        return {}

    def _card(self) -> "ModelCard":
        """A model overrides this."""
        return self._viewed()._card()

    def _explained(self, x: Any) -> "Explanation":
        from calm_service.scoring.examining import explain, row_as_table

        return explain(self._viewed(), self._table(row_as_table(x)))

    def _evaluated(self, X: TableLike, y: Any) -> "Evaluation":
        from calm_service.scoring.examining import Evaluation

        return Evaluation(self._viewed(), self._table(X), y)

    def print_summary(
        self, X: TableLike = None, y: Any = None, *, max_features: int | None = 20
    ) -> None:
        """Print the features by importance, with their regions, and the accuracy on `X` and `y`."""
        from calm_service.views.document import as_text
        from calm_service.views.summary import summary_sections

        if (X is None) != (y is None):
            raise InputError("accuracy needs both X and y, but only one was given")
        sections = summary_sections(self._card(), max_features)
        if X is not None:
            sections.append(self._evaluated(X, y).accuracy(self._rivals(self._table(X))))
        print(as_text(sections))

    def print_prediction(self, x: Any, *, max_features: int | None = 10) -> None:
        """Print one row's score term by term, the largest first and the smallest as one."""
        from calm_service.views.document import as_text
        from calm_service.views.explanation import explanation_section

        print(as_text([explanation_section(self._explained(x), max_features)]))

    def plot_curves(
        self,
        features: str | int | Sequence[str | int] | None = None,
        *,
        at: Any = None,
        ncols: int = 3,
        share_y: bool = False,
        max_features: int | None = 12,
        ax: Any = None,
        show_plot: bool = True,
    ) -> Any:
        """Draw a panel for each of `features`, or of the most important, a line for each region.

        `at` marks a row on its curves. `share_y` gives all contributions one scale. `ax` holds
        axes for each panel.
        """
        from calm_service.views.plots.curves import plot_curves

        card, single = self._card(), isinstance(features, str | int | np.integer)
        keys: Any = [features] if single else features
        return plot_curves(
            card,
            card.ranked[:max_features] if keys is None else [card.feature(key) for key in keys],
            at=None if at is None else self._explained(at),
            single=single,
            ncols=ncols,
            share_y=share_y,
            ax=ax,
            show_plot=show_plot,
        )

    def plot_importance(
        self, *, max_features: int | None = 15, ax: Any = None, show_plot: bool = True
    ) -> Any:
        """Draw a bar for each of the most important features."""
        from calm_service.views.plots.bars import plot_importance

        return plot_importance(self._card(), max_features, ax, show_plot)

    def plot_prediction(
        self, x: Any, *, max_features: int | None = 10, ax: Any = None, show_plot: bool = True
    ) -> Any:
        """Draw one row's terms as a waterfall, from the intercept to the score."""
        from calm_service.views.plots.bars import plot_prediction

        return plot_prediction(self._explained(x), max_features, ax, show_plot)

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

        One panel is of all rows, and the others of the largest categories: the calibrator's, or
        the levels of the feature `by`.
        """
        from calm_service.views.plots.reliability import plot_reliability

        diagrams = self._evaluated(X, y).reliability(by, max_categories)
        return plot_reliability(diagrams, ax, show_plot)

    def save_report(
        self, path: PathLike, X: TableLike = None, y: Any = None, *, title: str | None = None
    ) -> None:
        """Write one HTML file that works offline. `X` adds drift, and `y` accuracy."""
        from calm_service.scoring.reporting import write_report

        write_report(self._viewed(), path, None if X is None else self._table(X), y, title)

    def curves(self) -> dict[str, list[dict[str, Any]]]:
        """The points that `plot_curves` draws: for each feature, a dict for each region.

        It has `region` in words, `x`, `y` and `n`, the training rows in it, if known. For a
        category, `x` is the place of each of its `levels`.
        """
        from calm_service.views.panel import curve_points

        return curve_points(self._card())

    def describe_region(self, feature: str | int, region: int) -> str:
        """The rule of a reason's `feature` and `region`, in words. Empty if there is none."""
        return self._card().feature(feature).rule_words(region)

    def importances(self) -> Floats:
        """Each feature's mean absolute contribution or, without a summary, its curves' range."""
        return np.array([feature.importance for feature in self._card().features])

    def _repr_html_(self) -> str:
        from calm_service.views.document import as_html
        from calm_service.views.summary import summary_sections

        return as_html(summary_sections(self._card(), max_features=20), heading="h4")
