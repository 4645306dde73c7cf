"""The parts of the page that show a model's results on a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from calm_service.analysis.deviance import Deviance
from calm_service.analysis.regions import for_class, with_rule
from calm_service.analysis.reliability import measure_reliability
from calm_service.analysis.segments import Segment
from calm_service.analysis.validation import Validation
from calm_service.definition.definition import Definition
from calm_service.render import captions
from calm_service.render.drift import drift_section
from calm_service.render.numbers import counted
from calm_service.render.report import tables
from calm_service.render.report.charts import reliability_chart
from calm_service.render.report.outcome_charts import decile_chart, gains_chart, group_chart
from calm_service.render.report.parts import Part, gallery, sheets

_MOST_CATEGORY_DIAGRAMS, _MOST_SEGMENT_CHARTS = 11, 12
_MARKS = (
    "A dot is the actual mean, with its interval, and a stroke is the expected one. Grey shows "
    "the group's share."
)


def result_parts(validation: Validation) -> Iterator[Part]:
    """The measures, the cut-off, each column's segments, drift, reasons and reliability."""
    definition, evaluation = validation.scored.predictor.definition, validation.evaluation
    are_shares = definition.classes is not None
    if evaluation:
        yield _accuracy(validation, len(evaluation.labels))
    if validation.cutoff and validation.approvals:
        table = tables.approval_table("", [("all", validation.approvals)], are_shares)
        yield Part("Cut-off", captions.cutoff_rule(validation.cutoff, definition), sheets([table]))
    for column, segments in validation.segments.items():
        yield _segments(column, segments, are_shares)
    if validation.drift:
        yield Part.of(drift_section(validation.drift, validation.score_drift))
    if rates := validation.reasons:
        has_cutoff, has_many = validation.cutoff is not None, len(definition.terms) > 1
        yield Part.of(tables.reason_section(rates, has_cutoff, has_many))
    if evaluation and are_shares:
        diagrams = measure_reliability(evaluation, None, _MOST_CATEGORY_DIAGRAMS)
        note = "Each point is a group of rows. On the diagonal, probabilities mean what they say."
        yield Part("Reliability", note, gallery(map(reliability_chart, diagrams)))


def along_curves_part(validation: Validation) -> Part:
    """A chart of actual against expected for each curve."""
    are_shares, charts = validation.scored.predictor.definition.classes is not None, []
    for (name, rule), curves in groupby(validation.curves, lambda c: (c.feature, c.region)):
        series = {curve.label: curve.groups for curve in curves}
        charts.append(group_chart(with_rule(name, rule), name, series, are_shares))
    note = f"The whole model's prediction, for the rows that read each part of a curve. {_MARKS}"
    if len(validation.outputs) == 1:
        note += " At the right is actual over expected, in bold where the interval leaves out 1."
    return Part("Actual against expected, along each curve", note, gallery(charts))


def _accuracy(validation: Validation, rows: int) -> Part:
    definition, outputs = validation.scored.predictor.definition, validation.outputs
    are_shares = definition.classes is not None
    sections = [tables.measure_table(validation.measures)]
    if len(outputs) == 1:
        sections.append(tables.decile_table(outputs[0], are_shares))
    else:
        ranked = [(str(output.label), output.measures) for output in outputs]
        overall = [(str(output.label), output.overall) for output in outputs]
        sections.append(tables.ranking_table("Each class against the rest", "class", ranked))
        sections.append(tables.outcome_table("Actual against expected", "class", overall, True))
    charts = [
        decile_chart(for_class("By decile", output.label), output.deciles, are_shares)
        for output in outputs
    ]
    if len(outputs) == 1 and "lift" in outputs[0].measures:
        charts.append(gains_chart(outputs[0].deciles))
    title = f"Accuracy on {counted(rows, 'row')}"
    return Part(
        title, _definitions(definition), sheets(sections) + gallery(charts, wide=len(outputs) == 1)
    )


def _definitions(definition: Definition) -> str:
    ranked = "each class's probability"
    if len(definition.terms) == 1:
        ranked = f"the {captions.prediction_name(definition)}"
    notes = [
        "Small figures are 95% intervals, which take the rows as independent.",
        f"Deciles run from low to high in {ranked}, and lift is the highest one's "
        "actual mean over that of all.",
        "A/E is actual over expected, and * marks an interval that leaves out the expected mean.",
        f"Deviance is the mean of the model's loss: {Deviance.of(definition).name}.",
    ]
    if definition.classes is None:
        notes.append(
            "Gini is that of the Lorenz curve, with the rows in the order of the prediction."
        )
    elif len(definition.terms) > 1:
        notes.append("AUC and Gini are means over the classes.")
    return " ".join(notes)


def _segments(column: str, segments: Sequence[Segment], are_shares: bool) -> Part:
    sections, charts = [tables.population_table(column, segments, are_shares)], []
    if approvals := [(s.name, s.approvals) for s in segments if s.approvals]:
        sections.append(tables.approval_table(column, approvals, are_shares))
    if not (labelled := [segment for segment in segments if segment.outputs]):
        return Part(f"By {column}", "", sheets(sections))
    sections.append(
        tables.ranking_table("Measures", column, [(s.name, s.measures) for s in labelled])
    )
    series = {
        output.label: [replace(s.outputs[i].overall, name=s.name, share=s.share) for s in labelled]
        for i, output in enumerate(labelled[0].outputs)
    }
    charts.append(group_chart("Actual against expected", column, series, are_shares))
    note = _MARKS
    if None in series:
        named = [(group.name, group) for group in series[None]]
        sections.append(tables.outcome_table("Actual against expected", column, named, are_shares))
        largest = sorted(labelled, key=lambda segment: -segment.share)[:_MOST_SEGMENT_CHARTS]
        charts += [
            decile_chart(f"By decile, for {column}: {s.name}", s.outputs[0].deciles, are_shares)
            for s in labelled
            if any(s is each for each in largest)
        ]
        if hidden := len(labelled) - len(largest):
            note += f" The deciles of {counted(hidden, 'smaller group')} are only in the JSON."
    return Part(f"By {column}", note, sheets(sections) + gallery(charts))
