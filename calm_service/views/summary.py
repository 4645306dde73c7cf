"""A model on one screen: what it is, and its features by importance with their regions."""

from typing import Any

from calm_service.model.rules import conditioning_features
from calm_service.views.card import CalibratorCard, FeatureCard, ModelCard, with_rule
from calm_service.views.document import Bar, Row, Section
from calm_service.views.numbers import column_format, counted, number, percent


def summary_sections(
    card: ModelCard, max_features: int | None = None, max_categories: int | None = 20
) -> list[Section]:
    sections = [_overview(card)]
    if not card.of_logits:
        sections.append(_features(card, max_features))
    if card.calibrator is not None:
        sections.append(_calibrator(card.calibrator, max_categories))
    return sections


def summary_json(card: ModelCard) -> dict[str, Any]:
    """The same facts for a program: complete, unrounded, and features in the model's order."""
    calibrator = card.calibrator
    return {
        "task": card.task,
        "target": card.target,
        "classes": card.classes,
        "link": card.terms.link,
        "intercept": card.terms.intercept,
        "n_conditional_interactions": card.terms.n_conditional_interactions,
        "training_rows": card.summary and card.summary.rows,
        "digest": card.digest,
        "logit_source": card.logit_source,
        "features": [_feature_json(feature) for feature in card.features],
        "calibrator": calibrator
        and {
            "kind": calibrator.kind,
            "by": calibrator.by,
            "revision": calibrator.revision,
            "clip": calibrator.table.clip,
            "categories": [
                {"category": category, "slope": slope, "bias": bias}
                for category, (slope, bias) in calibrator.corrections.items()
            ],
        },
    }


def _overview(card: ModelCard) -> Section:
    rows: list[Row] = []
    if card.of_logits:
        rows.append(["inputs", "logit, category"])
        rows.append(["logits from", card.logit_source or "an unnamed source"])
    else:
        curves = sum(len(terms.curves) for terms in card.terms.features)
        k = card.terms.n_conditional_interactions
        if card.classes is not None:
            rows.append(["classes", "{}, {} (the positive one)".format(*card.classes)])
        rows += [
            ["size", f"{counted(len(card.schema), 'feature')}, {counted(curves, 'curve')}"],
            ["K", counted(k, "conditional interaction")],
            ["score", f"{card.unit} = {number(card.terms.intercept)} + a term for each feature"],
        ]
    if card.summary is not None:
        rows.append(["fitted on", counted(card.summary.rows, "row")])
    if card.terms.link == "logit":
        rows.append(["calibrator", card.calibrator.words if card.calibrator else "none"])
    if card.digest is not None:
        rows.append(["digest", card.digest])
    return Section(
        card.task.capitalize() + (f" of {card.target}" if card.target else ""), "<<", rows
    )


def _features(card: ModelCard, limit: int | None) -> Section:
    shown = card.ranked[:limit]
    largest = max((feature.importance for feature in shown), default=0.0) or 1.0
    form = column_format([largest])
    rows: list[Row] = []
    for feature in shown:
        bar = Bar(feature.importance / largest)
        rows.append([format(feature.importance, form), bar, "", feature.name])
        for region in feature.regions:
            if region.rule:
                share = "" if region.share is None else percent(region.share)
                rows.append(["", "", share, "  " + with_rule(feature.name, region.rule)])
    if hidden := len(card.ranked) - len(shown):
        rows.append(["", "", "", f"and {counted(hidden, 'more feature')}"])
    has_shares = any(row[2] for row in rows)
    header = [card.importance_name, "", "rows" if has_shares else "", "feature"]
    note = f"{card.importance_name.capitalize()} is the {card.importance_meaning}."
    if card.summary is None:
        note += " The model keeps no summary of its training rows."
    return Section("Features", "><><", rows, header, note)


def _calibrator(calibrator: CalibratorCard, limit: int | None) -> Section:
    *known, (_, other_slope, other_bias) = (
        (category, *pair) for category, pair in calibrator.corrections.items()
    )
    known.sort(key=lambda c: -abs(c[1] - other_slope) - abs(c[2] - other_bias))
    shown = [*known[:limit], ("(any other)" if known else "(all)", other_slope, other_bias)]
    rows: list[Row] = [[f"{slope:.3f}", f"{bias:+z.3f}", str(name)] for name, slope, bias in shown]
    if hidden := len(known) + 1 - len(shown):
        rows.insert(-1, ["", "", f"and {hidden:,} more, nearer to the last line"])
    note = "probability = sigmoid(slope × score + bias)"
    if tuple(calibrator.table.clip) != (0, 1):
        note += ", kept between {:g} and {:g}".format(*calibrator.table.clip)
    return Section("Calibration", ">><", rows, ["slope", "bias", calibrator.by or "category"], note)


def _feature_json(card: FeatureCard) -> dict[str, Any]:
    return {
        "name": card.name,
        "kind": card.feature.kind,
        "levels": card.feature.levels,
        "importance": card.summary and card.summary.importance,
        "conditioned_on": [card.schema[j].name for j in conditioning_features(card.terms.leaves)],
        "regions": [
            {"index": region.index, "rule": card.rule_words(region.index), "share": region.share}
            for region in card.regions
            if region.rule
        ],
    }
