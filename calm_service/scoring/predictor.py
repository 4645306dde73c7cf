"""The Rust predictor's Python face: a table of any kind goes in, and `Scores` come out."""

import copy
import warnings
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calm_service import _kernels
from calm_service.calibration.events import TWO_CLASSES_ONLY
from calm_service.calibration.table import FITTED_WITHOUT_EXPOSURE, Calibrator, check_is_calibrator
from calm_service.data.columns import TableLike, table_pieces
from calm_service.definition.arrays import Floats
from calm_service.definition.background import Background, measure_background
from calm_service.definition.definition import Definition
from calm_service.definition.schema import Feature, Schema
from calm_service.definition.summary import (
    MOST_CELLS,
    ScoreHistogram,
    Summary,
    region_shares,
    summarize_feature,
    typical_rows,
)
from calm_service.errors import InputError, InputWarning, ModelError, quoted
from calm_service.format import codec
from calm_service.scoring.scores import Options, Reasons, Scores

_TYPICAL_ROWS = 8192


class Wanted(NamedTuple):
    """Which of the results that every table has are computed."""

    score: bool = False
    prediction: bool = False
    probabilities: int = 0
    """Of two classes, 1 is the positive one's and 2 both. Of more, any number is all."""
    flags: bool = False


_EVERYTHING = Wanted(score=True, prediction=True, probabilities=1, flags=True)


class Predictor:
    """A compiled definition, and the calibrator that it scores with."""

    calibrator: Calibrator | None = None
    calibrate_by: str | None = None
    calibrator_revision = 0

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        body = codec.to_message(definition).SerializeToString(deterministic=True)
        self._use(_kernels.CompiledPredictor.from_body(body))
        self.digest = self.kernel.digest
        self.learned_missing = self.kernel.learned_missing

    def _use(self, kernel: _kernels.CompiledPredictor) -> None:
        self.kernel, self.input_names = kernel, tuple(kernel.input_names)
        # The columns that a prediction and the raw score need, and how many more an array may have.
        self._linked = self.input_names, 0
        self._raw = (
            self.input_names[: kernel.score_inputs],
            len(self.input_names) - kernel.score_inputs,
        )

    def with_calibrator(
        self, calibrator: Calibrator | None, by: str | None, revision: int = 0
    ) -> "Predictor":
        """The same compiled model, with a copy of `calibrator` or with none."""
        if calibrator is None:
            by, revision = None, 0
        else:
            check_is_calibrator(calibrator)
            if self.definition.link in ("log", "softmax") and hasattr(calibrator, "partial_fit"):
                raise ModelError(TWO_CLASSES_ONLY)
            has_exposure = self.definition.inputs.exposure is not None
            if has_exposure and calibrator.table().with_exposure is False:
                raise ModelError(FITTED_WITHOUT_EXPOSURE)
            if not isinstance(by, str | None):
                raise ModelError(f"`by` must be a column's name, but is a {type(by).__name__}")
        other = copy.copy(self)
        other.calibrator, other.calibrator_revision = copy.deepcopy(calibrator), revision
        compiled = None if other.calibrator is None else other.calibrator.table().kernel
        other._use(self.kernel.with_calibrator(compiled, by, revision))
        category = other.kernel.category
        other.calibrate_by = None if category is None else other.input_names[category]
        return other

    @property
    def inputs(self) -> Schema:
        """A feature for each of `input_names`."""
        own = self.definition.inputs.columns
        if self.calibrator is None or len(own) == len(self.input_names):
            return own
        return (*own, Feature(self.input_names[-1], tuple(self.calibrator.table().categories)))

    @property
    def baseline(self) -> Floats:
        """For each output, what the contributions are added to."""
        return np.array(self.kernel.baseline)

    def run(
        self, X: TableLike, options: Options, wanted: Wanted, warns: bool = False
    ) -> _kernels.Results:
        """Every score in this process comes from here.

        `warns` is for a `Model` method that has no other way to report odd values to its caller.
        """
        names, spare = self._linked if wanted.prediction or wanted.probabilities else self._raw
        rows, pieces = table_pieces(X, names, spare)
        results = self.kernel.score(rows, pieces, options, wanted)
        if warns and results.odd:
            self._warn(*results.odd)
        return results

    def _warn(self, missing: dict[str, int], unseen: dict[str, int]) -> None:
        parts = [f"{count} unseen in {quoted(name)}" for name, count in unseen.items()]
        for name, learned in zip(self.input_names, self.learned_missing, strict=False):
            if not learned and name in missing:
                parts.append(f"{missing[name]} missing in {quoted(name)}")
        if parts:
            message = f"values that the model has not learned took a default: {', '.join(parts)}"
            warnings.warn(message, InputWarning, stacklevel=4)

    def score(self, X: TableLike, options: Options) -> Scores:
        results, reasons = self.run(X, options, _EVERYTHING), None
        if options.reasons:
            reasons = Reasons(
                results.reason_features, results.reason_regions, results.reason_amounts
            )
        missing, unseen = results.odd or ({}, {})
        return Scores(
            prediction=results.prediction,
            score=results.score,
            probability=results.probability,
            contributions=results.contributions,
            term_values=results.term_values,
            reasons=reasons,
            flags=results.flags,
            missing=missing,
            unseen=unseen,
            digest=self.digest,
            calibrator_revision=self.calibrator_revision,
        )

    def bad_rows(self, X: TableLike, strict: bool) -> list[InputError]:
        """The first fault of each row that cannot be scored, in row order."""
        _, pieces = table_pieces(X, self.input_names)
        return [f for span, piece in pieces for f in self.kernel.faults(piece, span.start, strict)]

    @cached_property
    def summary(self) -> Summary | None:
        """The definition's summary, with what it lacks for these terms estimated."""
        definition, stored = self.definition, self.definition.summary
        if stored is None:
            return None
        is_own, terms = stored.digest in (None, self.digest), definition.terms[0]
        background = stored.background if is_own else None
        unknown = terms.interacting_features if is_own else range(len(terms.features))
        features = list(stored.features)
        if unknown and (background is None or background.importances is None):
            X, shares = typical_rows(stored, definition.schema, _TYPICAL_ROWS)
            against = background or measure_background(definition.terms, X, shares)
            importances = _importances(definition, against, X, shares)
            for j in unknown:
                regions = features[j].region_shares
                regions = regions if is_own else region_shares(terms.features[j], X, shares)
                features[j] = replace(features[j], importance=importances[j], region_shares=regions)
        scores = stored.scores if is_own and len(stored.scores) == len(definition.terms) else ()
        return Summary(stored.rows, tuple(features), background, self.digest, scores)

    @cached_property
    def training_scores(self) -> tuple[tuple[ScoreHistogram, ...], bool]:
        """For each output, how `summed_terms` was spread in training, and whether by estimate."""
        if self.summary is None or self.summary.scores:
            return self.summary.scores if self.summary else (), False
        X, shares = typical_rows(self.summary, self.definition.schema, _TYPICAL_ROWS)
        return _score_histograms(self.summed_terms(X), shares), True

    def summed_terms(self, X: Floats) -> Floats:
        """The raw scores of the coded rows `X`, less any offset: a column for each output."""
        return _raw_scores(self._on_codes, X)

    @cached_property
    def _on_codes(self) -> "Predictor":
        return Predictor(self.definition.on_codes(None))

    @property
    def importances(self) -> Floats | None:
        """Each feature's mean absolute contribution over the baseline's rows, if there are any."""
        chosen = self.definition.baseline
        if chosen is not None and chosen.importances is not None:
            return chosen.importances.copy()
        if self.summary is None:
            return None
        return np.array([feature.importance for feature in self.summary.features])


def measure(definition: Definition, X: Floats, shares: Floats) -> Background:
    """The statistics and the importances of the coded rows `X`, whose `shares` sum to 1."""
    background = measure_background(definition.terms, X, shares)
    return replace(background, importances=_importances(definition, background, X, shares))


def summarize(definition: Definition, X: Floats, shares: Floats) -> Summary:
    """The summary of those rows, as a model's training rows."""
    background = measure(definition, X, shares)
    assert background.importances is not None
    parts = zip(
        definition.schema, definition.terms[0].features, background.importances, strict=True
    )
    features = tuple(summarize_feature(f, term, float(size), X, shares) for f, term, size in parts)
    scores = _raw_scores(Predictor(definition.on_codes(background)), X)
    return Summary(len(X), features, background, scores=_score_histograms(scores, shares))


def _raw_scores(on_codes: Predictor, X: Floats) -> Floats:
    return np.reshape(on_codes.run(X, Options(), Wanted(score=True)).score, (len(X), -1))


def _score_histograms(scores: Floats, shares: Floats) -> tuple[ScoreHistogram, ...]:
    return tuple(ScoreHistogram.of(column, shares) for column in scores.T)


def _importances(definition: Definition, against: Background, X: Floats, shares: Floats) -> Floats:
    """Of many classes, the mean over them."""
    predictor, totals = Predictor(definition.on_codes(against)), np.zeros(X.shape[1])
    # Rules too deep for Shapley values leave each term with its own feature.
    is_deep = any(not len(leaf.shares) for f in against.outputs[0].features for leaf in f.leaves)
    options = Options(contributions=not is_deep, term_values=is_deep)
    step = max(MOST_CELLS // (X.shape[1] * len(definition.terms)), 1)
    for start in range(0, len(X), step):
        results = predictor.run(X[start : start + step], options, Wanted())
        parts = results.term_values[:, : X.shape[1]] if is_deep else results.contributions
        sizes = np.abs(parts, out=parts) if parts.ndim == 2 else np.abs(parts).mean(axis=2)
        sizes *= shares[start : start + step, None]
        totals += sizes.sum(axis=0)
    return totals
