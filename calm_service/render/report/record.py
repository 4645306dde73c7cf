"""What the report says of where the model and the rows came from, and the whole of it as JSON."""

from importlib.metadata import version
from typing import Any

from calm_service.analysis.deviance import Deviance
from calm_service.analysis.profile import ModelProfile
from calm_service.analysis.validation import Validation
from calm_service.render.accuracy import left_out_words
from calm_service.render.document import Section
from calm_service.render.estimates import as_json
from calm_service.render.numbers import counted, number
from calm_service.render.report.findings import findings
from calm_service.render.summary import summary_json

FIRST_KEY = "calm_report"
"""The JSON begins with this key, whose value is the release that wrote it."""


def provenance_section(profile: ModelProfile) -> Section:
    """Say how the model was made, as far as its file tells."""
    facts, note = dict[str, str](), ""
    if (made := profile.definition.provenance) is None:
        note = "The model's file does not say how it was made."
    else:
        facts = {
            "made by": made.release and f"calm-service {made.release}",
            "edited from": made.parent_digest,
            "training rows": f"{made.rows:,}" if made.rows else "",
            "training table": made.table_hash and f"SHA-256 {made.table_hash}",
            "held out": "; ".join(f"{name}: {number(v)}" for name, v in made.held_out.items()),
            "settings": ", ".join(f"{name}={value}" for name, value in made.settings.items()),
        }
    facts["constraints"] = ", ".join(
        f"{way} in {name}" for name, way in profile.constraints.items()
    )
    facts["this report"] = f"calm-service {version('calm-service')}"
    return Section("Provenance", "<<", [fact for fact in facts.items() if fact[1]], note=note)


def rows_section(validation: Validation) -> Section:
    """Say which rows the figures are of, and how they count."""
    study, scored, evaluation = validation.study, validation.scored, validation.evaluation
    facts = {"table": study.source or "", "rows": f"{len(scored.weights):,}", "labels": "none"}
    if evaluation:
        facts["labels"] = f"{study.label}, in {counted(len(evaluation.labels), 'row')}"
        facts["left out"] = left_out_words(evaluation.left_out)
    if study.weights is not None:
        total = number(_totals(validation)[0])
        facts["weights"] = f"rows count by their weights, {study.weight}, which add up to {total}"
    if exposure := scored.predictor.definition.inputs.exposure:
        total = number(_totals(validation)[1])
        facts["exposure"] = f"means are per unit of {exposure}, which adds up to {total}"
    return Section("Rows", "<<", [fact for fact in facts.items() if fact[1]])


def report_json(profile: ModelProfile, validation: Validation | None) -> dict[str, Any]:
    """Give the report to a program, with the numbers unrounded and `None` for what is undefined."""
    report = {
        FIRST_KEY: version("calm-service"),
        "model": summary_json(profile.predictor),
        "constraints": profile.constraints,
        "provenance": profile.definition.provenance,
    }
    figures: dict[str, Any] = as_json(report | (_figures(validation) if validation else {}))
    return figures


def _totals(validation: Validation) -> tuple[float, float]:
    """The sum of the weights as they were given, and the weighted sum of the exposure."""
    given = validation.study.checked_weights()
    weights = validation.scored.weights if given is None else given
    return float(weights.sum()), float(weights @ validation.scored.exposure)


def _figures(validation: Validation) -> dict[str, Any]:
    study, scored, evaluation = validation.study, validation.scored, validation.evaluation
    definition, score = scored.predictor.definition, validation.score_drift
    total_weight, total_exposure = _totals(validation)
    stages = list(validation.measures.values())
    earlier, final = stages[:-1], stages[-1] if stages else None
    return {
        "rows": {
            "table": study.source,
            "count": len(scored.weights),
            "weight": total_weight,
            "exposure": total_exposure if definition.inputs.exposure else None,
            "labelled": len(evaluation.labels) if evaluation else 0,
            "left_out": evaluation.left_out if evaluation else {},
            "unseen": scored.unseen,
            "in_sample": bool(validation.drift and validation.drift.is_in_sample),
        },
        "findings": findings(validation),
        "deviance": Deviance.of(definition).name,
        "measures": final,
        "measures_before_calibration": next(iter(earlier), None),
        "outputs": validation.outputs,
        "curves": validation.curves,
        "cutoff": validation.cutoff,
        "approvals": validation.approvals,
        "by": validation.segments,
        "drift": {
            name: {key: value for key, value in vars(found).items() if key != "histogram"}
            | {"verdict": found.verdict}
            for name, found in (validation.drift.features.items() if validation.drift else ())
        },
        "score_drift": score and vars(score) | {"verdict": score.verdict},
        "reasons": validation.reasons,
    }
