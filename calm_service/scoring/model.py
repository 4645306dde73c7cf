"""`Model`: a fitted CALM, ready to score."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration.table import Calibrator
from calm_service.errors import InputError, ModelError
from calm_service.model.arrays import Floats
from calm_service.model.definition import Definition
from calm_service.model.schema import Feature, Schema
from calm_service.model.summary import Summary
from calm_service.model.terms import ModelTerms
from calm_service.scoring.calibrating import attach, check_categories
from calm_service.scoring.scorer import Calibration, Scorer
from calm_service.scoring.scores import Direction, Reasons, Scores, check_reasons
from calm_service.scoring.viewing import ModelViews
from calm_service.storage import calibrators, codec, file
from calm_service.tables.columns import TableLike

if TYPE_CHECKING:
    from calm_service.views.card import ModelCard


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
        self._compile(Definition(terms, schema, classes, summary, target))  # type: ignore[arg-type]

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

    def with_calibrator(self, calibrator: Calibrator | None, by: str | None = None) -> "Model":
        """This model, with a copy of `calibrator` in place of its own, or with none.

        `by` names the feature, or the extra column, that holds each row's category.
        """
        model = self._revised(calibrator, by, 0)
        for feature in self.schema:
            if model._calibrator is not None and feature.name == model.calibrate_by:
                check_categories(model._calibrator._table().categories, feature)
        return model

    def _revised(self, calibrator: Calibrator | None, by: str | None, revision: int) -> "Model":
        model = object.__new__(type(self))
        vars(model).update(_scorer=self._scorer, input_names=self.feature_names)
        if calibrator is not None:
            if self.link != "logit":
                raise ModelError("only a model whose score is a logit can be calibrated")
            kept, kernel, names, position = attach(calibrator, by, self.feature_names)
            vars(model).update(
                _calibrator=kept,
                _calibration=(kernel, position),
                input_names=names,
                calibrate_by=None if position is None else names[position],
                calibrator_revision=revision,
            )
        return model

    def score_batch(
        self,
        X: TableLike,
        *,
        contributions: bool = False,
        reasons: int = 0,
        direction: Direction = "up",
        strict: bool = False,
    ) -> Scores:
        """Every result for `X`, in one pass.

        `reasons=k` adds each row's `k` largest contributions in `direction`. `strict` refuses
        unseen levels, and missing values that the model has not learned.
        """
        scorer, names = self._scorer, self.input_names
        rows, columns = scorer.select(X, names)
        score, flags = np.empty(rows), np.empty(rows, np.uint8)
        probability = labels = ranks = None
        if scorer.label_type is not None:
            probability, labels = np.empty(rows), np.empty(rows, scorer.label_type)
        terms = np.empty((len(scorer.names), rows)) if contributions else None
        if reasons or direction != "up":
            check_reasons(reasons, direction)
            ranks = scorer.reason_outputs(reasons, direction, rows)
        outputs = score, flags, probability, labels, terms, ranks
        missing, unseen = scorer.run(rows, columns, names, self._calibration, strict, *outputs)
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

    def decision_function(self, X: TableLike) -> Floats:
        """The raw score of each row: the value, or the log-odds."""
        scorer, names = self._scorer, self._scorer.names
        if (few := scorer.few_plain_scores(X)) is not None:
            return few
        rows, columns = scorer.select(X, names, len(self.input_names) - len(names))
        score = np.empty(rows)
        scorer.warn(*scorer.run(rows, columns, names, score=score))
        return score

    def contributions(self, X: TableLike) -> Floats:
        """Each feature's term, (rows, features). With `intercept` they sum to the raw score."""
        scorer, names = self._scorer, self._scorer.names
        rows, columns = scorer.select(X, names, len(self.input_names) - len(names))
        terms = np.empty((len(names), rows))
        scorer.warn(*scorer.run(rows, columns, names, contributions=terms))
        return terms.T

    def predict(self, X: TableLike) -> NDArray[Any]:
        """The value, or the label of the class whose calibrated probability is the higher."""
        scorer, names = self._scorer, self.input_names
        rows, columns = scorer.select(X, names)
        out: NDArray[Any] = np.empty(rows, scorer.label_type)
        if scorer.label_type is None:
            scorer.warn(*scorer.run(rows, columns, names, score=out))
        else:
            scorer.warn(*scorer.run(rows, columns, names, self._calibration, labels=out))
        return out

    def predict_proba(self, X: TableLike) -> Floats:
        """Both classes' probabilities, (rows, 2), calibrated where there is a calibrator."""
        if self.classes is None:
            raise ModelError("a regressor has no probabilities; use predict")
        scorer, names = self._scorer, self.input_names
        rows, columns = scorer.select(X, names)
        both = np.empty((2, rows))
        scorer.warn(*scorer.run(rows, columns, names, self._calibration, probability=both[1]))
        np.subtract(1.0, both[1], out=both[0])
        return both.T

    def _card(self) -> "ModelCard":
        from calm_service.views.card import CalibratorCard, ModelCard

        calibrator, kept = None, self._calibrator
        if kept is not None:
            state = self.calibrate_by, self.calibrator_revision, kept._table()
            calibrator = CalibratorCard(type(kept).__name__, *state)
        definition = vars(self._scorer.definition)
        return ModelCard(**definition, digest=self.digest, calibrator=calibrator)

    def save(self, path: file.PathLike) -> None:
        """Write a `.calm` file. It appears whole or not at all."""
        data = self._to_bytes()
        with file.atomic_write(path) as temporary:
            temporary.write_bytes(data)

    def _checksum(self) -> str:
        """Unlike the digest, it covers the calibrator."""
        return hashlib.sha256(self._to_bytes()).hexdigest()

    def _to_bytes(self) -> bytes:
        message = codec.to_message(self._scorer.definition)
        if self._calibrator is not None:
            message.calibrator.CopyFrom(calibrators.to_message(self._calibrator))
        if self.calibrate_by is not None:
            message.calibrate_by = self.calibrate_by
        return file.pack(message)


def _from_bytes(data: bytes, revision: int = 0) -> Model:
    message = file.unpack(data)
    model = Model.__new__(Model)._compile(codec.from_message(message))
    if not message.HasField("calibrator"):
        return model
    by = message.calibrate_by if message.HasField("calibrate_by") else None
    return model._revised(calibrators.from_message(message.calibrator), by, revision)


def load(path: file.PathLike) -> Model:
    """Read a `.calm` file. One that is damaged or inconsistent is refused, with the reason."""
    try:
        return _from_bytes(file.read_bytes(path))
    except (InputError, ModelError) as error:
        raise ModelError(f"{path} cannot be loaded: {error}") from None
