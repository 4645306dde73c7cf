"""The words that say what a model's numbers are measured in, which all views share."""

from calm_service.analysis.approvals import Cutoff
from calm_service.analysis.profile import ModelProfile
from calm_service.analysis.reliability import Reliability, ReliabilityLine
from calm_service.definition.definition import Definition
from calm_service.errors import quoted
from calm_service.render.numbers import counted


def score_unit(definition: Definition) -> str:
    """Name what the score is measured in, and so each term and each contribution."""
    if definition.link == "log":
        return f"log of {rate_unit(definition)}"
    if definition.link == "identity":
        return rate_unit(definition) if definition.classes is None else "probability"
    return "log-odds" if definition.link == "logit" else "a class's logit"


def rate_unit(definition: Definition, unnamed: str = "the prediction") -> str:
    """Name what a regressor predicts, per unit of its exposure if it has one."""
    name, exposure = definition.target or unnamed, definition.inputs.exposure
    return f"{name} per unit of {exposure}" if exposure else name


def term_effect(definition: Definition) -> str:
    """Say what a term does, as the end of "What each term ..."."""
    if definition.link == "log":
        return f"multiplies {definition.target or 'the prediction'} by"
    return f"adds to {score_unit(definition)}"


def prediction_name(definition: Definition) -> str:
    """Name the one number that a cut-off is set on, and that rows are ranked by."""
    if definition.classes is not None:
        return f"probability of {quoted(definition.classes[-1])}"
    return f"predicted {rate_unit(definition, 'value')}"


def cutoff_rule(cutoff: Cutoff, definition: Definition) -> str:
    """Say which rows are approved."""
    side = "below" if cutoff.approve == "below" else "at least"
    return f"A row is approved if its {prediction_name(definition)} is {side} {cutoff.value:.10g}."


def importance_name(profile: ModelProfile) -> str:
    """Name what features are ranked by."""
    return "range" if profile.predictor.importances is None else "importance"


def importance_meaning(profile: ModelProfile) -> str:
    """Say what features are ranked by."""
    definition = profile.definition
    meaning = f"mean absolute contribution to {score_unit(definition)}"
    if profile.predictor.importances is None:
        meaning = f"range of what a feature's terms add to {score_unit(definition)}"
    elif definition.baseline is not None:
        meaning += " over the baseline's rows"
    return meaning + (", averaged over the classes" if len(definition.terms) > 1 else "")


def pair_size_name(profile: ModelProfile) -> str:
    """Name what pairs are ranked by."""
    return "range" if profile.summary is None else "size"


def curve_key(profile: ModelProfile, outputs: int) -> str:
    """Say how to read the pictures of the terms, each of which shows so many `outputs`."""
    key = f"What each term {term_effect(profile.definition)}."
    if profile.summary is not None:
        key += " Grey shows where the training rows are."
    features = (feature for terms in profile.definition.terms for feature in terms.features)
    banded = (c for feature in features for c in feature.curves if c.spread is not None)
    if outputs == 1 and (kinds := sorted({_band_words(curve.coverage) for curve in banded})):
        key += f" Bands are {' or '.join(kinds)}."
    return key


def _band_words(coverage: float | None) -> str:
    if coverage is None:
        return "± one standard deviation between bags"
    return f"{coverage:.0%} intervals for the true curve at each value, given the regions"


def diagram_title(diagram: Reliability) -> str:
    """Name the rows of a reliability diagram."""
    return f"{diagram.name} ({counted(diagram.rows, 'row')})"


def diagram_key(line: ReliabilityLine) -> str:
    """Name a line of a reliability diagram."""
    return f"{line.name}: error {line.error:.3f}"


def diagram_axes(diagram: Reliability) -> tuple[str, str]:
    """Name the horizontal and the vertical axis of a reliability diagram."""
    if diagram.many_classes:
        return "probability of the predicted class", "share predicted rightly"
    return "predicted probability", "observed share"
