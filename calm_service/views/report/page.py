"""The report: summary, accuracy, drift, calibration and curves."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files

from calm_service.errors import printable
from calm_service.views.card import ModelCard
from calm_service.views.document import Section, as_html, html_text
from calm_service.views.drift import Drift
from calm_service.views.numbers import number
from calm_service.views.panel import panel
from calm_service.views.reliability import Reliability
from calm_service.views.report.charts import curve_chart, reliability_chart
from calm_service.views.summary import summary_sections

_MOST_LEVELS = 200


def report_page(
    card: ModelCard,
    title: str,
    measured: Sequence[Section],
    diagrams: Sequence[Reliability],
    drifts: Sequence[Drift],
) -> str:
    """`measured`, `diagrams` and `drifts` come from data, and are empty without any."""
    overview, *rest = summary_sections(card, max_categories=_MOST_LEVELS)
    tables = as_html([overview, *rest, *measured])
    body = f"<h1>{html_text(title)}</h1>\n{tables}"
    if diagrams:
        note = "Each point is a group of rows. On the diagonal, probabilities mean what they say."
        body += _gallery("Reliability", note, [reliability_chart(d) for d in diagrams])
    if not card.of_logits:
        body += _curves(card, drifts)
    folder = files("calm_service.views.report")
    style, script = (folder.joinpath(name).read_text("utf-8") for name in ("page.css", "hover.js"))
    # Should any text ever get past escaping, it can neither run nor fetch anything.
    allowed = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{allowed}'"
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<title>{escape(printable(title))}</title>\n<style>{style}</style></head>\n"
        f'<body><main>{body}</main><div id="tip" hidden></div>'
        f"<script>{script}</script></body></html>\n"
    )


def _curves(card: ModelCard, drifts: Sequence[Drift]) -> str:
    charts = [
        curve_chart(
            panel(feature, _MOST_LEVELS),
            f"{card.importance_name} {number(feature.importance)}",
            drifts[feature.terms.feature].histogram if drifts else None,
        )
        for feature in card.ranked
    ]
    outline = " The outline shows the given rows." if drifts else ""
    return _gallery("Curves", f"{card.curve_key}{outline} Point at a chart for its values.", charts)


def _gallery(title: str, note: str, charts: Sequence[str]) -> str:
    figures = "\n".join(charts)
    return (
        f'\n<section><h2>{title}</h2><p>{html_text(note)}</p><div class="gallery">\n'
        f"{figures}</div></section>"
    )
