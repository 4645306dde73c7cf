"""An EBM's bins and tables of scores, as our features, curves and pairs.

Each side of a term's table is indexed by bin: the first is for a missing value, and the last for
an unseen one. With many classes the table has one more side, for the class.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.schema import Feature, Level


class EbmTerm(NamedTuple):
    """All of an EBM's terms on some columns, added up.

    `scores` and `spread` always end with a side for the output. `shares` are those of the
    training rows in each cell.
    """

    scores: Floats
    spread: Floats | None
    shares: Floats

    @classmethod
    def of(cls, ebm: Any, columns: tuple[int, ...]) -> "EbmTerm":
        """The term on `columns`, which ascend. Where the EBM has none, it is zero everywhere."""
        places, outputs = places_of(ebm, columns), np.size(ebm.intercept_)
        if not places:
            shape = [_bin_count(bins_of(ebm, column, len(columns))) for column in columns]
            return cls(np.zeros((*shape, outputs)), None, np.zeros(shape))

        def table(tables: Any, place: int) -> Floats:
            shape, order = ebm.bin_weights_[place].shape, np.argsort(ebm.term_features_[place])
            return np.reshape(tables[place], (*shape, -1)).transpose(*order, -1)

        # A private EBM's weights are noisy, and can be negative.
        weights = np.maximum(table(ebm.bin_weights_, places[0])[..., 0], 0)
        deviations = getattr(ebm, "standard_deviations_", None)
        has_spread = len(places) == 1 and deviations and deviations[places[0]] is not None
        return cls(
            np.sum([table(ebm.term_scores_, place) for place in places], axis=0),
            table(deviations, places[0]) if has_spread else None,
            weights / (weights.sum() or 1),
        )


def places_of(ebm: Any, columns: tuple[int, ...]) -> list[int]:
    """The indexes of the EBM's terms on just these columns. An excluded feature has none."""
    return [t for t, features in enumerate(ebm.term_features_) if sorted(features) == list(columns)]


def is_used(ebm: Any, column: int) -> bool:
    """Whether any term reads the column."""
    return any(column in features for features in ebm.term_features_)


def bins_of(ebm: Any, column: int, sides: int = 1) -> Any:
    """A number's cuts, or each level's bin, in a term of so many sides. A pair's are coarser."""
    resolutions = ebm.bins_[column]
    return resolutions[min(sides, len(resolutions)) - 1] if is_used(ebm, column) else np.empty(0)


def feature_of(ebm: Any, column: int) -> Feature:
    """The column as an input. Its levels are in the order of `bins_of`."""
    bins, name = bins_of(ebm, column), str(ebm.feature_names_in_[column])
    return Feature(name, _levels(map(str, bins)) if isinstance(bins, dict) else None)


def axis_of(ebm: Any, column: int, feature: Feature, sides: int) -> Curve:
    """The curve that gives each value's bin, in a term of so many sides."""
    bins = bins_of(ebm, column, sides)
    unseen = _bin_count(bins) - 1
    if not isinstance(bins, dict):
        return Curve(bins, np.arange(1.0, unseen), "step", missing=0)
    indexes = np.array([bins.get(level, unseen) for level in bins_of(ebm, column)], np.float64)
    order = np.argsort(feature.codes)
    return Curve(feature.codes[order], indexes[order], "levels", unseen, missing=0)


def _bin_count(bins: Any) -> int:
    return max(bins.values(), default=0) + 2 if isinstance(bins, dict) else len(bins) + 3


def _levels(spellings: Iterable[str]) -> tuple[Level, ...]:
    """The values behind interpret's levels, which it keeps as text.

    Version 0.6 writes 1.0 and True as "1.0" and "True", and 0.7 writes both as "1".
    What no number is written as, such as "007", was text.
    """
    texts = tuple(spellings)
    if texts and set(texts) <= {"False", "True"}:
        return tuple(text == "True" for text in texts)
    try:
        numbers = tuple(map(float, texts))
    except ValueError:
        return texts
    written_so = all(
        math.isfinite(number) and text in (repr(number), str(int(number)))
        for text, number in zip(texts, numbers, strict=True)
    )
    return numbers if written_so and len(set(numbers)) == len(numbers) else texts
