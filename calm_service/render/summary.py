"""A model on one screen: what it is, and its features by importance with their regions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calm_service.analysis.deviance import Deviance
from calm_service.analysis.evaluation import evaluate
from calm_service.analysis.profile import CalibratorProfile, FeatureProfile, ModelProfile
from calm_service.analysis.regions import rule_words, with_rule
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.definition import Definition
from calm_service.errors import InputError
from calm_service.render import captions
from calm_service.render.accuracy import accuracy_section
from calm_service.render.document import Bar, Row, Section, as_html, as_text
from calm_service.render.factors import exponential, factor, term_size
from calm_service.render.numbers import column_format, counted, number, percent
from calm_service.scoring.predictor import Predictor

_SCREENFUL = 20
_MOST_CLASSES = 6


def summary_text(
    predictor: Predictor,
    X: TableLike = None,
    y: Any = None,
    *,
    max_features: int | None = _SCREENFUL,
    rivals: Mapping[str, Floats] | None = None,
) -> str:
    """Summarize the model, with its accuracy on `X` and `y` beside that of any `rivals`."""
    if (X is None) != (y is None):
        raise InputError("accuracy needs both X and y, but only one was given")
    sections = summary_sections(ModelProfile(predictor), max_features, _SCREENFUL)
    if X is not None:
        sections.append(accuracy_section(evaluate(predictor, X, y, rivals=rivals)))
    return as_text(sections)


def summary_html(predictor: Predictor) -> str:
    """Summarize the model for a notebook's cell."""
    return as_html(summary_sections(ModelProfile(predictor), _SCREENFUL, _SCREENFUL), heading="h4")


def summary_sections(
    profile: ModelProfile, max_features: int | None, max_categories: int
) -> list[Section]:
    """Make a table of the model as a whole, and one for each part that it has."""
    sections = [_overview(profile)]
    if profile.task != "calibrator":
        sections.append(_features(profile, max_features))
    if profile.pairs:
        sections.append(_pairs(profile, max_features))
    if groups := profile.reason_groups:
        rows = [[f"{name}: {', '.join(members)}"] for name, members in groups.items()]
        sections.append(Section("Reason groups", "<", rows))
    if profile.calibrator is not None:
        sections.append(_calibrator(profile.calibrator, profile.output_labels, max_categories))
    return sections


def summary_json(predictor: Predictor) -> dict[str, Any]:
    """Give the same facts to a program: complete, unrounded, and in the model's order."""
    profile, definition = ModelProfile(predictor), predictor.definition
    calibrator, is_measured = profile.calibrator, predictor.importances is not None
    intercepts, baselines = [t.intercept for t in definition.terms], predictor.baseline.tolist()
    loss = _loss(definition)
    return {
        "task": profile.task,
        "target": definition.target,
        "classes": definition.classes,
        "link": definition.link,
        "loss": loss and loss.name,
        "power": loss and loss.power,
        "offset": definition.inputs.offset,
        "exposure": definition.inputs.exposure,
        "intercept": intercepts if len(intercepts) > 1 else intercepts[0],
        "baseline": baselines if len(baselines) > 1 else baselines[0],
        "n_conditional_interactions": definition.terms[0].n_conditional_interactions,
        "training_rows": (profile.summary and profile.summary.rows) or None,
        "digest": predictor.digest,
        "logit_source": definition.logit_source,
        "features": [_feature_json(feature, is_measured) for feature in profile.features],
        "pairs": [
            {
                "name": pair.name,
                "features": [feature.name for feature in pair.features],
                "size": profile.summary and pair.importance,
            }
            for pair in profile.pairs
        ],
        "reason_groups": profile.reason_groups,
        "calibrator": calibrator
        and {
            "kind": calibrator.kind,
            "by": calibrator.by,
            "revision": calibrator.revision,
            "clip": calibrator.table.clip,
            "categories": [
                {"category": category, "slope": slope, "bias": bias}
                | ({"factor": exponential(bias)} if definition.link == "log" else {})
                for category, (slope, bias) in calibrator.corrections.items()
            ],
        },
    }


def _loss(definition: Definition) -> Deviance | None:
    """What a model with the log link was fitted with, if its file says."""
    settings = definition.provenance.settings if definition.provenance else {}
    is_named = settings.get("loss") in ("poisson", "gamma", "tweedie")
    return Deviance.of(definition) if definition.link == "log" and is_named else None


def _overview(profile: ModelProfile) -> Section:
    definition = profile.definition
    if profile.task == "calibrator":
        source = definition.logit_source or "an unnamed source"
        facts = {"inputs": ", ".join(profile.predictor.input_names), "logits from": source}
        if definition.link == "softmax":
            facts["classes"] = ", ".join(map(str, profile.output_labels))
    else:
        facts = _shape(profile)
    if profile.summary is not None and profile.summary.rows:
        facts["fitted on"] = counted(profile.summary.rows, "row")
    if definition.link == "logit" or profile.calibrator:
        facts["calibrator"] = profile.calibrator.words if profile.calibrator else "none"
    facts["digest"] = profile.predictor.digest
    title = profile.task.capitalize() + (f" of {definition.target}" if definition.target else "")
    return Section(title, "<<", list(facts.items()))


def _shape(profile: ModelProfile) -> dict[str, str]:
    """These facts say what the model adds up, and what it makes of the sum."""
    definition, facts = profile.definition, {}
    terms, inputs, many = definition.terms[0], definition.inputs, len(definition.terms) > 1
    if definition.classes is not None:
        facts["classes"] = ", ".join(map(str, definition.classes))
        facts["classes"] += "" if many else " (the positive one)"
    parts = [
        counted(len(terms.features), "feature"),
        counted(sum(len(feature.curves) for feature in terms.features), "curve"),
        *([counted(len(terms.pairs), "pair")] if terms.pairs else []),
    ]
    facts["size"] = ", ".join(parts) + (" for each class" if many else "")
    facts["K"] = counted(terms.n_conditional_interactions, "conditional interaction")
    addends = [
        "its intercept" if many else number(terms.intercept),
        *([inputs.offset] if inputs.offset else []),
        "a term for each feature" + (" and pair" if terms.pairs else ""),
    ]
    facts["score"] = f"{captions.score_unit(definition)} = {' + '.join(addends)}"
    if definition.link == "log":
        factors = [
            *([inputs.exposure] if inputs.exposure else []),
            number(exponential(terms.intercept)),
            *([f"exp({inputs.offset})"] if inputs.offset else []),
            "a factor for each feature" + (" and pair" if terms.pairs else ""),
        ]
        facts["prediction"] = " × ".join(factors)
    if loss := _loss(definition):
        facts["loss"] = loss.name
    if definition.provenance and "link" in definition.provenance.settings:
        facts["chosen link"] = definition.provenance.settings["link"]
    if definition.baseline is not None:
        scores = ", ".join(map(number, profile.predictor.baseline.tolist()))
        if definition.link == "log":
            rate = number(exponential(profile.predictor.baseline[0]))
            scores = f"{rate} {captions.rate_unit(definition)}"
        facts["baseline"] = f"{scores}, from rows that were given for it"
    return facts


def _features(profile: ModelProfile, limit: int | None) -> Section:
    shown = profile.ranked_features[:limit]
    largest = max((feature.importance for feature in shown), default=0.0) or 1.0
    link, form = profile.definition.link, column_format([largest])
    rows: list[Row] = []
    for feature in shown:
        bar = Bar(feature.importance / largest)
        rows.append([term_size(feature.importance, link, form), bar, "", feature.name])
        for region in feature.regions():
            if region.rule:
                share = "" if region.share is None else percent(region.share)
                rows.append(["", "", share, "  " + with_rule(feature.name, region.rule)])
    if hidden := len(profile.features) - len(shown):
        rows.append(["", "", "", f"and {counted(hidden, 'more feature')}"])
    name = captions.importance_name(profile)
    header = [name, "", "rows" if any(row[2] for row in rows) else "", "feature"]
    note = f"{name.capitalize()} is the {captions.importance_meaning(profile)}."
    if link == "log":
        note += " It is shown as a factor, by which a prediction goes up or down."
    if profile.summary is None:
        note += " The model keeps no summary of its training rows."
    return Section("Features", "><><", rows, header, note)


def _pairs(profile: ModelProfile, limit: int | None) -> Section:
    shown = profile.ranked_pairs[:limit]
    largest = max((pair.importance for pair in shown), default=0.0) or 1.0
    link, form = profile.definition.link, column_format([largest])
    rows: list[Row] = [
        [term_size(pair.importance, link, form), Bar(pair.importance / largest), pair.name]
        for pair in shown
    ]
    if hidden := len(profile.pairs) - len(shown):
        rows.append(["", "", f"and {counted(hidden, 'more pair')}"])
    note = "A pair counts towards both its features above."
    if profile.summary is not None:
        note += " Size is its mean absolute value, were the two independent."
    return Section("Pairs", "><<", rows, [captions.pair_size_name(profile), "", "pair"], note)


def _calibrator(calibrator: CalibratorProfile, classes: Sequence[Any], limit: int) -> Section:
    table = calibrator.table
    lines, known = np.column_stack([table.slopes, table.biases]), len(table.categories)
    order = np.argsort(-np.abs(lines[:-1] - lines[-1]).sum(axis=1), kind="stable")[:limit].tolist()
    names = [*(str(table.categories[i]) for i in order), "(any other)" if known else "(all)"]
    shown = lines[[*order, -1]].tolist()
    if table.link == "log":
        header, note = ["factor"], "The prediction is multiplied by its category's factor."
        cells = [[factor(bias)] for _, bias in shown]
    elif table.link == "softmax":
        # The classes whose biases are largest, in the model's order.
        kept = np.sort(np.argsort(-np.abs(table.biases).max(axis=0), kind="stable")[:_MOST_CLASSES])
        header = ["temperature", *(f"bias of {classes[c]}" for c in kept)]
        cells = [[number(1 / s) if s else "∞", *(f"{b[c]:+z.3f}" for c in kept)] for s, *b in shown]
        note = "probabilities = softmax(scores / temperature + biases)"
        if hidden := len(classes) - len(kept):
            note += f". The biases of {hidden:,} more classes are smaller"
    else:
        header, note = ["slope", "bias"], "probability = sigmoid(slope × score + bias)"
        cells = [[f"{slope:.3f}", f"{bias:+z.3f}"] for slope, bias in shown]
        if tuple(table.clip) != (0, 1):
            note += ", kept between {:g} and {:g}".format(*table.clip)
    rows: list[Row] = [[*line, name] for line, name in zip(cells, names, strict=True)]
    if hidden := known - len(order):
        rows.insert(-1, [*[""] * len(header), f"and {hidden:,} more, nearer to the last line"])
    aligned = ">" * len(header) + "<"
    return Section("Calibration", aligned, rows, [*header, calibrator.by or "category"], note)


def _feature_json(term: FeatureProfile, is_measured: bool) -> dict[str, Any]:
    return {
        "name": term.name,
        "kind": term.feature.kind,
        "levels": term.feature.levels,
        "importance": term.importance if is_measured else None,
        "conditioned_on": term.conditioning,
        "regions": [
            {
                "index": region.index,
                "rule": rule_words(term.definition, term.index, region.index),
                "share": region.share,
            }
            for region in term.regions()
            if region.rule
        ],
    }
