"""The report's page: what it has, in which order, and the file that it is written to."""

import json
from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path

from calm_service.analysis.drift import Drift
from calm_service.analysis.profile import ModelProfile
from calm_service.analysis.regions import for_class
from calm_service.analysis.validation import Study, Validation, validate
from calm_service.data.columns import TableLike
from calm_service.errors import InputError, printable
from calm_service.format.file import PathLike, atomic_write
from calm_service.render import captions
from calm_service.render.document import html_text
from calm_service.render.heat_map import heat_map
from calm_service.render.numbers import counted, number
from calm_service.render.panel import Panel, panels
from calm_service.render.report.charts import curve_chart
from calm_service.render.report.findings import findings
from calm_service.render.report.heat_map import heat_map_chart
from calm_service.render.report.parts import Part, gallery
from calm_service.render.report.record import provenance_section, report_json, rows_section
from calm_service.render.report.results import along_curves_part, result_parts
from calm_service.render.summary import summary_sections
from calm_service.scoring.predictor import Predictor

_MOST_LEVELS, _MOST_HEAT_MAPS = 200, 60


def write_report(
    predictor: Predictor, path: PathLike, X: TableLike, study: Study, title: str | None
) -> None:
    """Measure the model on `X`, if that is given, and write the report."""
    for name in ("y", "weights", "by", "cutoff") if X is None else ():
        if getattr(study, name) is not None:
            raise InputError(f"{name} was given without X")
    profile = ModelProfile(predictor)
    write_validation(profile, None if X is None else validate(profile, X, study), path, title)


def write_validation(
    profile: ModelProfile, validation: Validation | None, path: PathLike, title: str | None
) -> None:
    """Write the page or, to a `.json` file, its figures. The default `title` is the file's name."""
    if Path(path).suffix.lower() == ".json":
        text = json.dumps(report_json(profile, validation), indent=2) + "\n"
    else:
        parts = {f"part{i}": part for i, part in enumerate(_parts(profile, validation))}
        links = "".join(f'<a href="#{a}">{html_text(part.title)}</a>' for a, part in parts.items())
        body = "\n".join(part.html(anchor) for anchor, part in parts.items())
        text = _page(title or Path(path).stem, f"<nav>{links}</nav>\n{body}")
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _parts(profile: ModelProfile, validation: Validation | None) -> Iterator[Part]:
    overview, *summary = map(Part.of, summary_sections(profile, None, _MOST_LEVELS))
    if validation and (found := findings(validation)):
        items = "".join(f"<li>{html_text(finding)}</li>" for finding in found)
        yield Part("Findings", "", f'<ul class="findings">{items}</ul>')
    yield from (overview, Part.of(provenance_section(profile)))
    if validation:
        yield from (Part.of(rows_section(validation)), *result_parts(validation))
    yield from summary
    if profile.task != "calibrator":
        yield _curves(profile, validation.drift if validation else None)
    if profile.pairs:
        yield _heat_maps(profile)
    if validation and validation.curves:
        yield along_curves_part(validation)


def _page(title: str, body: str) -> str:
    folder = files("calm_service.render.report")
    style, script = (folder.joinpath(name).read_text("utf-8") for name in ("page.css", "hover.js"))
    # Should any text ever get past escaping, it can neither run nor fetch anything.
    allowed = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{allowed}'"
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<title>{escape(printable(title))}</title>\n<style>{style}</style></head>\n"
        f'<body><main><h1>{html_text(title)}</h1>\n{body}</main><div id="tip" hidden></div>'
        f"<script>{script}</script></body></html>\n"
    )


def _curves(profile: ModelProfile, drift: Drift | None) -> Part:
    histograms = {name: found.histogram for name, found in drift.features.items()} if drift else {}
    charts = [
        curve_chart(
            panel,
            f"{captions.importance_name(profile)} {number(feature.importance)}",
            histograms.get(feature.name),
        )
        for feature in profile.ranked_features
        for panel in map(
            Panel.as_drawn, panels(feature, dict(enumerate(profile.output_labels)), _MOST_LEVELS)
        )
    ]
    outline = " The outline shows the given rows." if histograms else ""
    key = captions.curve_key(profile, len(profile.output_labels))
    note = f"{key}{outline} Point at a chart for its values."
    return Part("Curves", note, gallery(charts))


def _heat_maps(profile: ModelProfile) -> Part:
    tables = [(pair, output) for pair in profile.pairs for output in range(len(pair.tables))]
    tables.sort(key=lambda table: -table[0].sizes[table[1]])
    charts = [
        heat_map_chart(
            heat_map(pair, output, thorough=True),
            for_class(pair.name, profile.output_labels[output]),
            f"{captions.pair_size_name(profile)} {number(pair.sizes[output])}",
        )
        for pair, output in tables[:_MOST_HEAT_MAPS]
    ]
    note = f"What each pair {captions.term_effect(profile.definition)}."
    if hidden := len(tables) - len(charts):
        note += f" Not drawn: {counted(hidden, 'smaller table')}."
    return Part("Heat maps", f"{note} Point at a cell for its value.", gallery(charts))
