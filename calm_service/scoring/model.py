"""`Model`: a fitted CALM, ready to score."""

import copy
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration.table import CalibrationTable, Calibrator
from calm_service.errors import InputError, InputWarning, ModelError, quoted
from calm_service.model.arrays import Floats
from calm_service.model.definition import Definition
from calm_service.model.schema import Feature, Level, Schema, checked_schema
from calm_service.model.summary import Summary
from calm_service.model.terms import ModelTerms
from calm_service.scoring.scorer import Calibration, Counts, ReasonOutputs, Scorer
from calm_service.scoring.scores import Direction, Reasons, Scores
from calm_service.scoring.viewing import ModelViews
from calm_service.storage import calibrators, codec, file
from calm_service.tables.columns import TableLike, folded, match_names


class Model(ModelViews):
    """A sum of one curve for each feature and region. Immutable, thread-safe and picklable.

    Models come from `load`, `import_model` or an estimator's `to_model()`. To make one by hand,
    give its `terms` and a `schema` of features or bare names; `classes` are a classifier's
    negative and positive label.

    `X` is a 2-D NumPy array, a pandas or Polars frame, an Arrow table or batch, or a dict of
    columns. Named columns match by name; an array's are in the order of `input_names`.
    """

    _scorer: Scorer
    _calibrator: Calibrator | None = None
    _calibration: Calibration | None = None

    input_names: tuple[str, ...]
    """The features, then the calibrator's category where that is an extra column."""
    calibrate_by: str | None = None
    calibrator_revision: int = 0

    def __init__(
        self,
        terms: ModelTerms,
        schema: Iterable[Feature | str],
        *,
        classes: Sequence[Any] | NDArray[Any] | None = None,
        summary: Summary | None = None,
        target: str | None = None,
    ) -> None:
        self._compile(Definition(terms, checked_schema(schema), classes, summary, target))  # type: ignore[arg-type]

    def _compile(self, definition: Definition) -> "Model":
        scorer = Scorer(definition)
        vars(self).update(_scorer=scorer, input_names=scorer.names)
        return self

    @classmethod
    def of_logits(cls, calibrator: Calibrator, *, source: str = "") -> "Model":
        """A calibrator alone, with the inputs `logit` and `category`.

        `source` names whatever produces the logits. It decides the digest, so give each
        producer its own to keep their feedback apart.
        """
        model = cls.__new__(cls)._compile(Definition.of_logits(source))
        return model.with_calibrator(calibrator, by="category")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a Model is immutable, so {name} cannot be set")

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[bytes, int]]:
        return _from_bytes, (self._to_bytes(), self.calibrator_revision)

    def __repr__(self) -> str:
        task = "regressor" if self.classes is None else "classifier"
        size = f"{len(self.schema)} features, K={self.n_conditional_interactions}"
        return f"<Model: {task}, {size}, digest {self.digest[:12]}>"

    def terms(self) -> ModelTerms:
        return self._scorer.definition.terms

    @property
    def schema(self) -> Schema:
        return self._scorer.definition.schema

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._scorer.names

    @property
    def classes(self) -> tuple[Any, Any] | None:
        """The negative and the positive label, or `None` for a regressor."""
        return self._scorer.definition.classes

    @property
    def summary(self) -> Summary | None:
        return self._scorer.definition.summary

    @property
    def target(self) -> str | None:
        return self._scorer.definition.target

    @property
    def logit_source(self) -> str | None:
        """For a calibrator alone, what produces its logits. Otherwise `None`."""
        return self._scorer.definition.logit_source

    @property
    def intercept(self) -> float:
        return self.terms().intercept

    @property
    def link(self) -> Literal["identity", "logit"]:
        return self.terms().link

    @property
    def n_conditional_interactions(self) -> int:
        return self.terms().n_conditional_interactions

    @property
    def digest(self) -> str:
        """A hash of whatever decides the raw score. Calibration leaves it unchanged."""
        return self._scorer.digest

    @property
    def calibrator(self) -> Any:
        """A copy of the calibrator, or `None`."""
        return copy.deepcopy(self._calibrator)

    def with_calibrator(
        self, calibrator: Calibrator | None, by: str | None = None, *, revision: int = 0
    ) -> "Model":
        """This model, with a copy of `calibrator` in place of its own, or with none.

        `by` names the feature, or the extra column, that holds each row's category.
        """
        model = object.__new__(type(self))
        names = self.feature_names
        vars(model).update(_scorer=self._scorer, input_names=names)
        if calibrator is None:
            return model
        if self.link != "logit":
            raise ModelError("only a model whose score is a logit can be calibrated")
        if isinstance(calibrator, type) or not hasattr(calibrator, "_table"):
            raise ModelError(
                f"expected a calibrator, such as CategoryCalibrator(), not {calibrator!r}"
            )
        kept = copy.deepcopy(calibrator)
        table, position = kept._table(), None
        if by is not None:
            if folded(by) not in map(folded, names):
                names = (*names, by)
            (position,) = match_names(names, [by])
            by = names[position]
            if position < len(self.schema) and not revision:
                _check_categories(table.categories, self.schema[position])
        elif table.categories:
            raise ModelError("the calibrator has categories, so name their column with `by`")
        vars(model).update(
            _calibrator=kept,
            _calibration=(table.kernel, position),
            input_names=names,
            calibrate_by=by,
            calibrator_revision=revision,
        )
        return model

    def score_batch(
        self,
        X: TableLike,
        contributions: bool = False,
        reasons: int = 0,
        strict: bool = False,
        *,
        direction: Direction = "up",
    ) -> Scores:
        """Every result for `X`, in one pass.

        `reasons=k` adds each row's `k` largest contributions in `direction`. `strict` refuses
        unseen levels, and missing values that the model has not learned.
        """
        scorer = self._scorer
        rows, columns = self._scorer.select(X, self.input_names)
        score, flags = np.empty(rows), np.zeros(rows, np.uint8)
        probability = labels = None
        if scorer.labels is not None:
            probability, labels = np.empty(rows), np.empty(rows, scorer.labels.dtype)
        terms = np.empty((len(scorer.names), rows)) if contributions else None
        ranks = self._reason_outputs(reasons, direction, rows) if reasons else None
        missing, unseen = scorer.run(
            rows,
            columns,
            self.input_names,
            score=score,
            flags=flags,
            probability=probability,
            labels=labels,
            calibration=self._calibration,
            contributions=terms,
            reasons=ranks,
            strict=strict,
        )
        return Scores(
            prediction=score.copy() if labels is None else labels,
            score=score,
            probability=probability,
            contributions=None if terms is None else terms.T,
            reasons=ranks and Reasons(ranks[1].T, ranks[2].T, ranks[3].T),
            flags=flags,
            missing=missing,
            unseen=unseen,
            digest=scorer.digest,
            calibrator_revision=self.calibrator_revision,
        )

    def _reason_outputs(self, k: int, direction: Direction, rows: int) -> ReasonOutputs:
        if not isinstance(k, int | np.integer) or not 0 <= k <= len(self.schema):
            raise InputError(f"reasons must be from 0 to {len(self.schema)}, but is {k!r}")
        if direction not in get_args(Direction):
            raise InputError(f'direction is "up", "down" or "either", not {quoted(direction)}')
        shape = (int(k), rows)
        return direction, np.empty(shape, np.int32), np.empty(shape, np.int32), np.empty(shape)

    def decision_function(self, X: TableLike) -> Floats:
        """The raw score of each row: the value, or the log-odds."""
        if (few := self._scorer.few_plain_scores(X)) is not None:
            return few
        names = self._scorer.names
        rows, columns = self._scorer.select(X, names, len(self.input_names) - len(names))
        score = np.empty(rows)
        self._warn(*self._scorer.run(rows, columns, names, score=score))
        return score

    def contributions(self, X: TableLike) -> Floats:
        """Each feature's term, (rows, features). With `intercept` they sum to the raw score."""
        names = self._scorer.names
        rows, columns = self._scorer.select(X, names, len(self.input_names) - len(names))
        terms = np.empty((len(names), rows))
        self._warn(*self._scorer.run(rows, columns, names, contributions=terms))
        return terms.T

    def predict(self, X: TableLike) -> NDArray[Any]:
        """The value, or the label of the class whose calibrated probability is the higher."""
        scorer, names = self._scorer, self.input_names
        rows, columns = self._scorer.select(X, names)
        if scorer.labels is None:
            out: NDArray[Any] = np.empty(rows)
            self._warn(*scorer.run(rows, columns, names, score=out))
        else:
            out = np.empty(rows, scorer.labels.dtype)
            self._warn(*scorer.run(rows, columns, names, labels=out, calibration=self._calibration))
        return out

    def predict_proba(self, X: TableLike) -> Floats:
        """Both classes' probabilities, (rows, 2), calibrated where there is a calibrator."""
        if self.classes is None:
            raise ModelError("a regressor has no probabilities; use predict")
        rows, columns = self._scorer.select(X, self.input_names)
        both = np.empty((2, rows))
        counts = self._scorer.run(
            rows, columns, self.input_names, probability=both[1], calibration=self._calibration
        )
        self._warn(*counts)
        np.subtract(1.0, both[1], out=both[0])
        return both.T

    def _warn(self, missing: Counts, unseen: Counts) -> None:
        if (missing or unseen) and (message := self._scorer.describe_unlearned(missing, unseen)):
            warnings.warn(message, InputWarning, stacklevel=3)

    def save(self, path: file.PathLike) -> None:
        """Write a `.calm` file. It appears whole or not at all."""
        data = self._to_bytes()
        with file.atomic_write(path) as temporary:
            temporary.write_bytes(data)

    def _to_bytes(self) -> bytes:
        message = codec.to_message(self._scorer.definition)
        if self._calibrator is not None:
            message.calibrator.CopyFrom(calibrators.to_message(self._calibrator))
        if self.calibrate_by is not None:
            message.calibrate_by = self.calibrate_by
        return file.pack(message)


def _check_categories(categories: Sequence[Level], feature: Feature) -> None:
    """Warn of a calibrator that was fitted on another column, or on this one's codes."""
    if categories and feature.levels:
        # Each category's calibration is made to differ from the pooled one, which is 0.5.
        marks = np.append(np.ones(len(categories)), 0.0)
        probe = CalibrationTable(categories, np.zeros(len(marks)), marks)
        if (probe.apply(np.zeros(len(feature.levels)), feature.levels) == 0.5).all():
            message = (
                f"none of the calibrator's categories, such as {quoted(categories[0])}, is a level "
                f"of {quoted(feature.name)}, so every row takes the pooled calibration"
            )
            warnings.warn(message, InputWarning, stacklevel=3)


def _from_bytes(data: bytes, revision: int = 0) -> Model:
    message = file.unpack(data)
    model = Model.__new__(Model)._compile(codec.from_message(message))
    if not message.HasField("calibrator"):
        return model
    by = message.calibrate_by if message.HasField("calibrate_by") else None
    return model.with_calibrator(
        calibrators.from_message(message.calibrator), by, revision=revision
    )


def load(path: file.PathLike) -> Model:
    """Read a `.calm` file. One that is damaged or inconsistent is refused, with the reason."""
    try:
        return _from_bytes(file.read_bytes(path))
    except (InputError, ModelError) as error:
        raise ModelError(f"{path} cannot be loaded: {error}") from None
