"""The rows that a model is fitted on, checked and coded once."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.engine.checks import check_choice, check_count, check_keys
from calm_service.errors import InputError, ModelError, quoted
from calm_service.extras import needs_extra
from calm_service.model.arrays import Floats
from calm_service.model.schema import Feature, Schema
from calm_service.tables.coding import encode
from calm_service.tables.columns import column_names, match_names
from calm_service.tables.inference import infer_schema

with needs_extra("fit"):
    import pandas as pd
    from sklearn.utils import check_array

FeatureChoice: TypeAlias = str | Iterable[int | str]

_IS_CATEGORY = {"continuous": False, "cont": False, "nominal": True, "ordinal": True, "cat": True}
# calm-additive's schema has these too. They change how it draws, and nothing here.
_DISPLAY_ONLY = ("category_names", "scale_x_list", "scale_y", "cat_limit")


@dataclass(frozen=True, eq=False)
class TrainingTable:
    """Coded rows with no infinity and no unseen level. `named` is false for a bare array."""

    schema: Schema
    X: Floats
    weights: Floats | None = None
    named: bool = True

    @classmethod
    def read(cls, X: Any, schema: Any = None) -> "TrainingTable":
        """Code `X`. `schema` is a model's, or else what `DeclaredSchema.of` takes."""
        X = as_table(X)
        named = column_names(X) is not None
        if not isinstance(schema, tuple):
            declared = DeclaredSchema.of(schema)
            named |= declared.feature_names is not None
            schema = infer_schema(X, declared.feature_names, declared.categorical)
        coded = encode(X, schema)
        if len(coded) < 2:
            raise InputError(f"fitting needs at least 2 rows, but got {len(coded)} sample(s)")
        return cls(schema, _finite(coded, schema), named=named)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.schema]

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self.X)) if self.weights is None else self.weights

    def is_category(self, feature: int) -> bool:
        return self.schema[feature].levels is not None

    def index(self, feature: int | str) -> int:
        """The position of a feature that is given by its name or its position."""
        if isinstance(feature, str):
            return match_names(self.names, [feature])[0]
        if check_count("a feature's index", feature) >= len(self.schema):
            raise ModelError(f"there is no feature {feature}: the table has {len(self.schema)}")
        return int(feature)

    def indexes(self, choice: FeatureChoice) -> list[int]:
        """The positions of `"all"` features, the `"numeric"` ones, or those listed."""
        if not isinstance(choice, str):
            return sorted({self.index(feature) for feature in choice})
        check_choice("a choice of features that is no list", choice, ("all", "numeric"))
        return [j for j in range(len(self.schema)) if choice == "all" or not self.is_category(j)]

    def take(self, rows: NDArray[Any]) -> "TrainingTable":
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, X=np.asfortranarray(self.X[rows]), weights=weights)

    def frame(self, X: Floats) -> Any:
        """Coded rows as a pandas frame, with real levels."""
        return pd.DataFrame({f.name: _decoded(f, X[:, j]) for j, f in enumerate(self.schema)})


@dataclass(frozen=True)
class DeclaredSchema:
    """What a user says of a table's columns. A type is `"continuous"` or `"nominal"`."""

    feature_names: list[str] | None = None
    feature_types: list[str] | None = None
    target_name: str | None = None

    @classmethod
    def of(cls, given: Any) -> "DeclaredSchema":
        """From a dict, or from an object with the same attributes."""
        if given is None:
            return cls()
        if not (isinstance(given, Mapping) or hasattr(given, "feature_types")):
            raise ModelError(f"schema is a dict of feature_names and feature_types, not {given!r}")
        fields = given if isinstance(given, Mapping) else vars(given)
        fields = {key: value for key, value in fields.items() if value is not None}
        for key in fields.keys() & _DISPLAY_ONLY:
            warnings.warn(f"the schema's {key} is not used", stacklevel=2)
            del fields[key]
        check_keys("schema", fields, cls.__dataclass_fields__)
        return cls(**fields)

    @property
    def categorical(self) -> list[bool] | None:
        if self.feature_types is None:
            return None
        if isinstance(self.feature_types, str | Mapping):
            raise ModelError("feature_types is a list, with a type for each column in order")
        for kind in self.feature_types:
            check_choice("a feature's type", kind, _IS_CATEGORY)
        return [_IS_CATEGORY[kind] for kind in self.feature_types]


def as_table(X: Any) -> Any:
    """A frame as it is, and anything else as a 2-D array, refused as scikit-learn refuses it."""
    if hasattr(type(X), "collect"):
        raise InputError(f"X is a {type(X).__name__}, which is lazy: collect it first")
    if isinstance(X, Mapping) or hasattr(X, "columns"):
        return X
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        # NumPy would turn the numbers among text into text.
        X = np.array(X, dtype=object)
    try:
        array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    except ValueError as error:  # Its checks want the TypeError of a sparse matrix as it is.
        raise InputError(str(error)) from None
    if array.dtype == object:
        for kind in set(map(type, array.flat)) & {dict, list, set, tuple}:
            raise TypeError(
                f"the argument must be made of strings and numbers, not {kind.__name__}"
            )
    return X if np.ma.isMaskedArray(X) else array


def _finite(coded: Floats, schema: Schema) -> Floats:
    """Move ±infinity, in place, to its column's ends, whose values a curve gives it."""
    for column, feature in zip(coded.T, schema, strict=True):
        if not np.isinf(column).any():
            continue
        if feature.levels is not None:
            row, name = int(np.isinf(column).argmax()), feature.name
            raise InputError(f"{quoted(name)} has a level that the schema lacks", row, name)
        finite = column[np.isfinite(column)]
        column.clip(*((finite.min(), finite.max()) if len(finite) else (0, 0)), out=column)
    return coded


def _decoded(feature: Feature, codes: Floats) -> Any:
    if feature.levels is None:
        return codes
    if feature.kind == "boolean":
        return codes if np.isnan(codes).any() else codes.astype(bool)
    return pd.Categorical.from_codes(pd.Index(feature.codes).get_indexer(codes), feature.levels)
