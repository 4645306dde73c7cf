import json
import re
import shutil

import numpy as np
import pytest

from calm_service import Curve, Feature, Model
from calm_service.definition.terms import FeatureTerms, ModelTerms
from tests.models import rides_model, rides_table
from tests.render.browser import chromium
from tests.render.subjects import (
    MARKUP,
    calibrated_case,
    claims_case,
    classes_case,
    crowded_case,
    fitted,
    markup_case,
    pairs_case,
)

DESKTOP, PHONE = 1280, 360

# Each line of text that leaves the page or its figure, or lies on another.
LAYOUT_FAULTS = """(() => {
    const faults = [], page = document.documentElement;
    if (page.scrollWidth > page.clientWidth) faults.push("the page scrolls sideways");
    for (const part of document.querySelectorAll("figure, table")) {
        const limits = (part.closest("figure") ?? page).getBoundingClientRect(), boxes = [];
        const walker = document.createTreeWalker(part, NodeFilter.SHOW_TEXT), range = new Range();
        while (walker.nextNode()) {
            const text = walker.currentNode.data;
            range.selectNode(walker.currentNode);
            for (const a of range.getClientRects()) {
                if (a.left < limits.left || a.right > limits.right) faults.push(`cut: ${text}`);
                const meets = (b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
                    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
                if (boxes.some(meets)) faults.push(`overlaps: ${text}`);
                boxes.push(a);
            }
        }
    }
    return faults;
})()"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with chromium(program, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def opened(page, tmp_path):
    def open_report(model, X=None, y=None, width=DESKTOP, **study):
        model.save_report(tmp_path / "report.html", X, y, **study)
        page.open(tmp_path / "report.html", width)
        return page

    yield open_report
    assert not page.seen("Runtime.exceptionThrown") + page.seen("Log.entryAdded")


def in_figure(title, selector):
    figures = "[...document.querySelectorAll('figure')]"
    figure = f"{figures}.find(f => f.querySelector('h3').textContent.startsWith({title!r}))"
    return f"{figure}.querySelector({selector!r})"


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
@pytest.mark.parametrize("case", [crowded_case, markup_case, classes_case, claims_case])
def test_the_page_fits_its_window_and_fetches_nothing(opened, case, width):
    model, X, y = case()
    cutoff = {} if case is classes_case else {"cutoff": 0.5}
    page = opened(model, X, y, width, by=list(X)[:: len(X.columns) - 1], **cutoff)
    assert page.evaluate("innerWidth") == width
    assert page.evaluate("document.querySelectorAll('figure').length") >= len(model.schema)
    assert page.evaluate(LAYOUT_FAULTS) == []
    requests = [event["request"]["url"] for event in page.seen("Network.requestWillBeSent")]
    assert [url.rsplit("/")[-1] for url in requests] == ["report.html"]


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_hovering_shows_what_is_scored(opened, width):
    model = rides_model()
    page = opened(model, width=width)
    for across in (0.02, 0.3, 0.55, 0.98):
        for name in ("hr", "temp"):
            title, working_day, *_ = page.hover(in_figure(name, ".area"), across)
            row = rides_table(1).assign(workingday=True, **{name: float(title.split(" = ")[1])})
            amount = model.term_values(row)[0, model.feature_names.index(name)]
            assert float(working_day.split()[0]) == pytest.approx(amount, rel=1e-3)
    assert page.hover(in_figure("weather", "[data-place='2']")) == ["weather = rain", "-55"]


def test_hovering_over_a_compressed_axis_reads_the_value_at_its_tick(opened):
    model, X, _ = crowded_case(3)
    name = model.feature_names[2]
    page = opened(model)
    assert "compressed" in page.evaluate(in_figure(name, "p:last-child") + ".textContent")
    tick = in_figure(name, ".ticks :nth-child(3)")
    title, amount = page.hover(tick)
    value = float(title.split(" = ")[1])
    assert value == pytest.approx(
        float(page.evaluate(tick + ".textContent").replace("k", "e3")), 0.05
    )
    scored = model.score_batch(X[:1].assign(**{name: value}), term_values=True)
    assert float(amount) == pytest.approx(scored.term_values[0, 2], rel=1e-3)


def test_hovering_over_a_special_value_reads_it_and_not_the_curve(opened):
    curve = Curve([-9, np.nextafter(-9, 0), 1, 2], [3, 40, 3, 4, 5], special=(-9,))
    page = opened(Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, curve)]), ["debt"]))
    assert page.hover(in_figure("debt", ".ticks :first-child")) == ["debt = -9", "+40"]
    assert page.hover(in_figure("debt", ".area"), 0.6)[1] == "+4"


def test_markup_appears_as_typed_and_does_not_run(opened):
    page = opened(*markup_case())
    titles = page.evaluate("[...document.querySelectorAll('h3')].map(h => h.textContent)")
    assert set(MARKUP) <= set(titles)
    assert page.evaluate("document.scripts.length") == 1
    tips = [page.hover(in_figure(MARKUP[0], f"[data-place='{i}']"))[0] for i in range(5)]
    assert set(tips) == {f"{MARKUP[0]} = {level}" for level in MARKUP}


def test_labelled_data_adds_accuracy_drift_and_reliability(opened):
    model, X, y = calibrated_case()
    headings = "[...document.querySelectorAll('h2')].map(h => h.textContent.split(' ')[0])"
    alone = ["Classifier", "Provenance", "Features", "Calibration", "Curves"]
    assert opened(model).evaluate(headings) == alone
    assert set(opened(model, X).evaluate(headings)) - {"Findings"} == {
        *alone,
        "Rows",
        "Drift",
        "Reasons",
    }
    page = opened(model, X, y)
    assert {"Accuracy", "Drift", "Reliability", "Actual"} < set(page.evaluate(headings))
    _, before, after = page.hover(in_figure("segment = business", ".area"))
    gaps = [float(b) - float(a) for a, b in (re.findall(r"[\d.]+", t) for t in (before, after))]
    assert gaps[0] > 0.15 > abs(gaps[1])


def test_a_model_without_a_summary_and_a_calibrator_alone_have_reports(opened):
    model, X, y = calibrated_case()
    bare = Model(model.terms(), model.schema, classes=model.classes)
    assert "keeps no training histograms" in opened(bare, X).evaluate("document.body.innerText")
    logits = {"logit": model.decision_function(X), "category": X.segment}
    page = opened(Model.of_logits(model.calibrator), logits, (y == "yes") * 1)
    text = page.evaluate("document.body.innerText")
    assert "category = business" in text and "Curves" not in text


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_hovering_over_a_heat_map_shows_the_cell_and_what_it_scores(opened, width):
    model = pairs_case()[0]
    page, name = opened(model, width=width), model.term_names[5]
    cells = {
        (0.05, 0.95): ("hr ≤ 6 and temp < 0.2", {"hr": 1, "temp": 0.1}),
        (0.5, 0.5): ("10 ≤ hr ≤ 16 and 0.35 ≤ temp < 0.8", {"hr": 12, "temp": 0.5}),
        (0.88, 0.03): ("hr ≥ 20 and temp is missing", {"hr": 23, "temp": None}),
    }
    for place, (words, values) in cells.items():
        title, amount = page.hover(in_figure(name, ".cells"), *place)
        scored = model.score_batch(rides_table(1).assign(**values), term_values=True).term_values
        assert (title, float(amount)) == (words, pytest.approx(scored[0, 5], rel=1e-3))


def test_a_heat_maps_cell_has_the_colour_of_its_sign_beside_the_label_of_its_level(opened):
    model = pairs_case()[0]
    name, values = model.term_names[6], model.terms().pairs[1].values
    colours = opened(model).evaluate(f"""(() => {{
        const map = {in_figure(name, ".map")};
        map.scrollIntoView();
        const x = map.querySelector(".cells").getBoundingClientRect().left + 9;
        return Object.fromEntries([...map.querySelectorAll(".up span")].map(label => {{
            const cell = document.elementFromPoint(x, label.getBoundingClientRect().top + 6);
            return [label.textContent, cell.getAttribute("fill")];
        }}));
    }})()""")
    labels = ["clear", "mist", "rain", "unseen", "missing"]
    drawn = {label: fill[1:3] > fill[5:] for label, fill in colours.items() if fill}
    assert len(drawn) >= 4
    assert drawn.items() <= dict(zip(labels, (values[:, 0] > 0).tolist(), strict=True)).items()


def test_hovering_with_many_classes_reads_every_class(opened):
    model, X, y = classes_case()
    title, *lines = opened(model, X, y).hover(in_figure("hr, when workingday is yes", ".area"))
    scored = model.term_values(X[:1].assign(workingday=True, hr=float(title.split(" = ")[1])))
    assert [line.split()[-1] for line in lines] == list(model.classes)
    assert [float(line.split()[0]) for line in lines] == pytest.approx(scored[0, 0], rel=1e-3)


def test_a_log_links_curves_are_read_as_factors(opened):
    page = opened(*claims_case())
    text = page.evaluate("document.body.innerText")
    assert "multiplies claims by" in text and "per unit of years" in text and "Poisson" in text
    assert page.hover(in_figure("calls", ".area"), 0.99)[1] == f"×{np.exp(2):.4g}"
    assert page.evaluate(in_figure("calls", ".grid span") + ".textContent").startswith("×")


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_the_page_shows_the_figures_of_the_json(opened, tmp_path, width):
    model, X, y = calibrated_case(1000)
    study = {"by": "segment", "cutoff": 0.4, "weights": 1 + X.calls}
    model.save_report(tmp_path / "report.json", X, y, **study)
    figures = json.loads((tmp_path / "report.json").read_text())
    page = opened(model, X, y, width, **study)
    assert page.evaluate(LAYOUT_FAULTS) == []
    rows = page.evaluate(
        "[...document.querySelectorAll('tr')].map(r => [...r.cells].map(c => c.textContent))"
    )

    def cell(estimate, form):
        return "{} {} to {}".format(*(format(value, form) for value in estimate.values()))

    stages = figures["measures_before_calibration"], figures["measures"]
    assert ["AUC", *(cell(stage["AUC"], ".3f") for stage in stages)] in rows
    for group in figures["by"]["segment"]:
        assert [group["name"], cell(group["approvals"]["rate"], ".1%")] in [row[:2] for row in rows]
    top = figures["outputs"][0]["deciles"][-1]
    title, reading = page.hover(in_figure("By decile", ".area"), 0.98)
    assert f"({top['rows']} rows)" in title and f"actual {top['actual']['value']:.1%}" in reading
    assert page.hover(in_figure("Cumulative gains", ".area"), 0.99)[1] == "100.0% of the total"
    first = figures["curves"][0]
    name = f"{first['feature']}, when {first['region']}" if first["region"] else first["feature"]
    charts = "[...document.querySelectorAll('.outcomes')]"
    chart = f"{charts}.find(c => c.parentNode.innerText.startsWith({name!r}))"
    assert f"expected {first['groups'][0]['expected']:.1%}" in page.hover(f"{chart}.firstChild")[1]


def test_a_long_tail_flattens_neither_axis_of_a_curve(opened):
    income = np.random.default_rng(0).lognormal(10, 2, 5000)
    line = Curve([0, 1], [0, 1e-4], "linear", slopes=(1e-4, 1e-4))
    terms = ModelTerms(0, "identity", [FeatureTerms.unsplit(0, line)])
    page = opened(fitted(terms, [Feature("income")], {"income": income}))
    area = in_figure("income", ".area")
    low, high = (float(page.hover(area, at)[0].split(" = ")[1]) for at in (0.02, 0.4))
    assert 0.4 < np.mean((low < income) & (income < high)) < 0.99
    height = page.evaluate(f"""(() => {{
        const line = {in_figure("income", ".line")};
        return line.getPointAtLength(0).y - line.getPointAtLength(line.getTotalLength() * 0.4).y;
    }})()""")
    assert height > 200
