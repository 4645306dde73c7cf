"""The rows that a model is fitted on, checked and coded once."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.data.coding import encode
from calm_service.data.columns import all_columns, column_names, match_names
from calm_service.data.inference import infer_schema
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.schema import Feature, Schema
from calm_service.engine.checks import check_choice, check_count, check_keys
from calm_service.engine.data.cases import Cases
from calm_service.engine.data.exposures import check_exposure, check_offset
from calm_service.engine.data.folds import Numbering
from calm_service.engine.data.keys import read_groups, read_time
from calm_service.engine.data.pooling import AllLevels, Coding, pooled
from calm_service.engine.data.roles import RoleColumn, Roles
from calm_service.engine.data.targets import TargetColumn, Task
from calm_service.engine.data.weights import counts_of, read_weights, relative
from calm_service.engine.data.wild import tamed
from calm_service.errors import InputError, InputWarning, ModelError, quoted
from calm_service.extras import needs_extra

with needs_extra("fit"):
    import pandas as pd
    from sklearn.utils import check_array

FeatureChoice: TypeAlias = str | Iterable[int | str]

_IS_CATEGORY = {"continuous": False, "cont": False, "nominal": True, "ordinal": True, "cat": True}
# calm-additive's schema has these too. They change how it draws, and nothing here.
_DISPLAY_ONLY = ("category_names", "scale_x_list", "scale_y", "cat_limit")


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The first step of a fit: the table, its target and its weights, checked and coded.

    Attributes
    ----------
    coding : Coding
        The schema that the model will have, and which features have a pool of rare levels.
    X : ndarray of shape (rows, features)
        The coded rows, column-major and with no infinity.
    weights : ndarray of shape (rows,) or None
        Positive weights that average 1.
    kept : ndarray of bool or None
        Which of the table's rows these are, if any of weight 0 or with no exposure were dropped.
    named : bool
        Whether the columns had names, which a bare array's do not.
    all_levels, category_types : mapping
        By feature, the rare levels and the pandas category type, for a teacher that knows them.
    task : {"regression", "classification"}
        What is fitted.
    target : TargetColumn or None
        The target. An effect, and a surrogate of its teacher, need none.
    counts : ndarray of shape (rows,) or None
        How many cases each row stands for, if the weights are counts.
    groups, time : ndarray of shape (rows,) or None
        Each row's group as a number, and a number that rises with its time, if they were given.
    columns : tuple of str
        The names of the table's columns in order, those of an offset and an exposure included.
    unexposed : int
        How many rows were left out for having no exposure and no claim.
    """

    coding: Coding
    X: Floats
    weights: Floats | None = None
    kept: Booleans | None = None
    named: bool = True
    all_levels: Mapping[int, AllLevels] = field(default_factory=dict)
    category_types: Mapping[int, Any] = field(default_factory=dict)
    task: Task = "regression"
    target: TargetColumn | None = None
    counts: Floats | None = None
    groups: Numbering | None = None
    time: Floats | None = None
    columns: tuple[str, ...] = ()
    unexposed: int = 0

    @classmethod
    def read(
        cls,
        X: Any,
        schema: Any = None,
        sample_weight: Any = None,
        target: Callable[[int], TargetColumn] | None = None,
        roles: Roles | None = None,
    ) -> "TrainingData":
        """Code `X`. `schema` is an earlier table's `Coding`, or what `DeclaredSchema.of` takes.

        `target` reads the target, given the number of rows. Only with it can weights be counts,
        and can the columns that `roles` names be its offset and exposure.
        """
        X = as_table(X)
        named = column_names(X) is not None
        further: dict[str, Any] = {}
        if isinstance(schema, Coding):
            coded, columns = schema.encode(X), [feature.name for feature in schema.schema]
        else:
            declared = DeclaredSchema.of(schema)
            named |= declared.feature_names is not None
            schema = infer_schema(X, declared.feature_names, declared.categorical)
            columns = [feature.name for feature in schema]
            if places := (roles or Roles()).places(columns, named):
                if column_names(X) != columns:
                    X = dict(zip(columns, all_columns(X), strict=True))
                for role, j in places.items():
                    further[role] = RoleColumn(columns[j], encode(X, [Feature(columns[j])])[:, 0])
                schema = tuple(f for j, f in enumerate(schema) if j not in places.values())
            coded = encode(X, schema)
        if len(coded) < 2:
            raise InputError(f"fitting needs at least 2 rows, but got {len(coded)} sample(s)")
        weights = None if sample_weight is None else read_weights(sample_weight, len(coded))
        whole = replace(target(len(coded)), **further) if target else None
        weighted = np.ones(len(coded), dtype=bool) if weights is None else weights > 0
        usable = whole.usable_rows(weighted) if whole else weighted
        if unexposed := int(weighted.sum() - usable.sum()):
            warnings.warn(_left_out(unexposed), InputWarning, stacklevel=2)
        kept = None if usable.all() else usable
        rows = slice(None) if kept is None else kept
        weights, counts = None if weights is None else weights[rows], None
        if whole and weights is not None:
            inputs = [coded[rows], *(role.values[rows] for role in further.values())]
            counted = np.column_stack(inputs) if further else inputs[0]
            counts = counts_of(counted, whole.values[rows], weights)
        all_levels: Mapping[int, AllLevels] = {}
        if isinstance(schema, Coding):
            coding, coded = schema, coded[rows]
        else:
            coding, coded, all_levels = pooled(X, schema, coded, rows, counts)
        coded = _finite(np.asfortranarray(coded), coding.schema)
        dtypes = enumerate(X.dtypes if isinstance(X, pd.DataFrame) and not further else ())
        types = {j: dtype for j, dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)}
        weights = None if weights is None else relative(weights)
        data = cls(coding, coded, weights, kept, named, all_levels, types, counts=counts)
        data = replace(data, columns=tuple(columns), unexposed=unexposed)
        return data._with(whole) if whole else data

    def with_target(self, y: Any, task: Task, name: str | None = None) -> "TrainingData":
        """These rows with their target. `y` has a value for each row of the table that was read."""
        return self._with(TargetColumn.read(y, task, len(self._table_rows), name))

    def with_keys(self, groups: Any, time: Any) -> "TrainingData":
        """These rows with their groups and times, each `None` or a value for each row read."""
        groups = None if groups is None else read_groups(groups, self._table_rows)
        time = None if time is None else read_time(time, self._table_rows)
        return replace(self, groups=groups, time=time)

    @cached_property
    def cases(self) -> Cases:
        """The rows as pieces of evidence, which is how they are held out."""
        keys: dict[str, Any] = {"counts": self.counts, "groups": self.groups, "time": self.time}
        y, weights = self._target.as_fitted(self.weights)
        cases = Cases.of(self.X, self.schema, y, weights, offsets=self._target.offsets, **keys)
        notes = (_left_out(self.unexposed),) if self.unexposed else ()
        return replace(cases, notes=notes + cases.notes)

    def check_plain(self, part: str) -> None:
        """Refuse a target that `part` of a fit, which is not the native booster, cannot take."""
        if self.target and self.target.speciality:
            raise ModelError(
                f"{part} cannot fit {self.target.speciality}: "
                'that needs selection="loss", curve_fitter="boost" and no teacher'
            )

    @property
    def y(self) -> Floats:
        """The target's values, which number the classes from 0 when classifying."""
        return self._target.values

    @property
    def _target(self) -> TargetColumn:
        if self.target is None:
            raise ModelError('y is needed, unless a "surrogate" is fitted to the teacher')
        return self.target

    def y_for_fitters(self) -> NDArray[Any]:
        """A copy of `y` for another library's `fit`, which expects classes to be integers."""
        return self.y.astype(np.float64 if self.task == "regression" else np.int64)

    @property
    def has_missing(self) -> Booleans:
        """For each feature, whether a row lacks its value."""
        return np.array([np.isnan(column).any() for column in self.X.T])

    @property
    def schema(self) -> Schema:
        return self.coding.schema

    @property
    def full_schema(self) -> Schema:
        """The schema with the rare levels too."""
        every = self.all_levels
        return tuple(every[j].feature if j in every else f for j, f in enumerate(self.schema))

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

    def take(self, rows: NDArray[Any]) -> "TrainingData":
        """A sample of the rows, without their target."""
        weights = None if self.weights is None else self.weights[rows]
        X = np.asfortranarray(self.X[rows])
        sample = replace(self, X=X, weights=weights, kept=None, target=None, counts=None)
        return sample.with_keys(None, None)

    @property
    def _table_rows(self) -> Booleans:
        """For each row of the table that was read, whether it is one of these."""
        return np.ones(len(self.X), dtype=bool) if self.kept is None else self.kept

    def _with(self, target: TargetColumn) -> "TrainingData":
        target = target if self.kept is None else target.take(self.kept)
        if target.classes is not None:
            return replace(self, task="classification", target=target)
        weights, rows = self.row_weights, np.flatnonzero(self._table_rows)
        check_exposure(target, weights, rows)
        check_offset(target, weights)
        target = tamed(target, self.X, weights, rows)
        return replace(self, task="regression", target=target)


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


def _left_out(rows: int) -> str:
    subject, verb = ("1 row", "is") if rows == 1 else (f"{rows:,} rows", "are")
    return f"{subject} with no exposure and no claim {verb} left out"


def _finite(coded: Floats, schema: Schema) -> Floats:
    """Clip ±infinity to its column's finite range, in place, as a curve does when scoring."""
    for column, feature in zip(coded.T, schema, strict=True):
        if not np.isinf(column).any():
            continue
        if feature.levels is not None:
            row, name = int(np.isinf(column).argmax()), feature.name
            raise InputError(f"{quoted(name)} has a level that the schema lacks", row, name)
        finite = column[np.isfinite(column)]
        column.clip(*((finite.min(), finite.max()) if len(finite) else (0, 0)), out=column)
    return coded
