"""What the plots draw, as arrays for other plotting tools."""

from typing import Any

from calm_service.analysis.importance import pair_heights
from calm_service.analysis.profile import FeatureProfile, ModelProfile, PairProfile
from calm_service.definition.arrays import Floats
from calm_service.render.heat_map import side
from calm_service.render.panel import panels
from calm_service.scoring.predictor import Predictor


def curve_points(predictor: Predictor) -> dict[str, list[dict[str, Any]]]:
    """Map each term's name to a dict for each of its curves or tables, as `Model.curves` says."""
    profile = ModelProfile(predictor)
    labels = dict(enumerate(profile.output_labels))
    rows = profile.summary.rows if profile.summary else 0
    return {
        **{term.name: _curves(term, labels, rows) for term in profile.features},
        **{term.name: _tables(term, labels, rows) for term in profile.pairs},
    }


def _curves(term: FeatureProfile, labels: dict[int, Any], rows: int) -> list[dict[str, Any]]:
    return [
        {
            **_entry(trace.region.rule, trace.region.share, rows, labels[trace.output]),
            "x": trace.x,
            "y": trace.y,
            **({} if panel.domain.layout == "line" else {"levels": panel.domain.levels}),
            **_special(panel.domain.special, trace.apart[0]),
        }
        for panel in panels(term, labels)
        for trace in panel.traces
    ]


def _special(values: Floats, heights: Floats) -> dict[str, dict[float, float]]:
    pairs = dict(zip(values.tolist(), heights.tolist(), strict=True))
    return {"special": pairs} if pairs else {}


def _tables(term: PairProfile, labels: dict[int, Any], rows: int) -> list[dict[str, Any]]:
    first, second = (
        side(feature, axis, most_levels=None, thorough=True, marked=None)
        for feature, axis in zip(term.features, term.tables[0].axes, strict=True)
    )
    return [
        {
            **_entry("", 1.0, rows, label),
            "rows": first.words,
            "columns": second.words,
            "values": pair_heights(term.tables[output], first.codes, second.codes),
        }
        for output, label in labels.items()
    ]


def _entry(rule: str, share: float | None, rows: int, label: Any) -> dict[str, Any]:
    count = round(share * rows) if share is not None and rows else None
    return {"region": rule or "everywhere", "n": count} | (
        {} if label is None else {"class": label}
    )
