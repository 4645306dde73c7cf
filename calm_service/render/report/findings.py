"""What a reviewer should look at first, in sentences."""

from collections.abc import Iterator

from calm_service.analysis.regions import for_class
from calm_service.analysis.validation import Validation
from calm_service.errors import quoted
from calm_service.render.drift import index_words
from calm_service.render.estimates import estimate_words, figure_words, mean_format
from calm_service.render.numbers import by_column, counted, listed

FOUR_FIFTHS = 0.8
"""An approval rate below this share of the highest is customarily taken as adverse impact."""


def findings(validation: Validation) -> list[str]:
    """List what is amiss, or what the rows cannot show."""
    found = []
    if validation.drift and validation.drift.is_in_sample:
        found.append(
            "These rows are spread exactly as the training rows. Figures on a model's own training "
            "rows flatter it: validate it on others."
        )
    if validation.copies:
        found.append(
            f"{counted(validation.copies, 'row')} repeat an earlier one's features. If they are "
            "copies, as a join leaves them, every interval here is too narrow."
        )
    found += [*_of_outcomes(validation), *_of_segments(validation), *_of_drift(validation)]
    if unseen := validation.scored.unseen:
        found.append(f"Levels that the model has not seen took a default: {by_column(unseen)}.")
    return found


def _of_outcomes(validation: Validation) -> Iterator[str]:
    classes = validation.scored.predictor.definition.classes or ()
    are_shares = bool(classes)
    for output in validation.outputs:
        overall, label = output.overall, classes[-1] if len(classes) == 2 else output.label
        of_class = f" of {quoted(label)}" if classes else ""
        if overall.is_off:
            form = mean_format([overall.expected], are_shares)
            yield (
                f"The actual {'share' if are_shares else 'mean'}{of_class} is "
                f"{estimate_words(overall.actual, form)}, but the model expects "
                f"{figure_words(overall.expected, form)}."
            )
        # By chance alone three of ten are off once in about ninety reports.
        elif len(off := [group.name for group in output.deciles if group.is_off]) > 2:
            words = f"Actual differs from expected in the deciles {listed(off)}"
            yield f"{for_class(words, output.label)}."


def _of_segments(validation: Validation) -> Iterator[str]:
    for column, segments in validation.segments.items():
        labelled = [segment for segment in segments if segment.outputs]
        if off := [s.name for s in labelled if any(o.overall.is_off for o in s.outputs)]:
            yield (
                f"Actual differs from expected in {len(off)} of {counted(len(labelled), 'group')} "
                f"by {column}: {listed(off)}. One figure in twenty does so by chance."
            )
        if low := [
            f"{segment.name} at {estimate_words(segment.approvals.relative, '.2f')}"
            for segment in segments
            if segment.approvals and segment.approvals.relative.value < FOUR_FIFTHS
        ]:
            yield f"By {column}, approval is under 4/5 of the highest rate for {listed(low)}."


def _of_drift(validation: Validation) -> Iterator[str]:
    score = validation.score_drift
    if score and "shift" in score.verdict:
        against = ", against an estimate of the training scores" * score.is_estimate
        yield f"The score has PSI {score.index:.3f}{against}: {score.verdict}."
    features = validation.drift.features.items() if validation.drift else ()
    furthest = sorted(features, key=lambda named: -named[1].index)
    if moved := [
        f"{name} (PSI {index_words(found.index, found.is_lower_bound)})"
        for name, found in furthest
        if "shift" in found.verdict
    ]:
        yield f"Shifted since training: {listed(moved)}."
    if blind := [name for name, found in furthest if found.verdict == "cannot tell"]:
        yield f"The model's file is too coarse to rule out drift in {listed(blind)}."
