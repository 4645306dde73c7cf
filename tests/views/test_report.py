import re
import shutil

import pytest

from calm_service import Model
from tests.models import rides_model, rides_table
from tests.views.browser import chromium
from tests.views.subjects import MARKUP, calibrated_case, crowded_case, markup_case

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
    def open_report(model, X=None, y=None, width=DESKTOP):
        model.save_report(tmp_path / "report.html", X, y)
        page.open(tmp_path / "report.html", width)
        return page

    yield open_report
    assert not page.seen("Runtime.exceptionThrown") + page.seen("Log.entryAdded")


def in_figure(title, selector):
    figures = "[...document.querySelectorAll('figure')]"
    figure = f"{figures}.find(f => f.querySelector('h3').textContent.startsWith({title!r}))"
    return f"{figure}.querySelector({selector!r})"


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
@pytest.mark.parametrize("case", [crowded_case, markup_case])
def test_the_page_fits_its_window_and_fetches_nothing(opened, case, width):
    model, X, y = case()
    page = opened(model, X, y, width)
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
            amount = model.contributions(row)[0, model.feature_names.index(name)]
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
    scored = model.score_batch(X[:1].assign(**{name: value}), contributions=True)
    assert float(amount) == pytest.approx(scored.contributions[0, 2], rel=1e-3)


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
    assert opened(model).evaluate(headings) == ["Classifier", "Features", "Calibration", "Curves"]
    assert opened(model, X).evaluate(headings)[3:] == ["Drift", "Curves"]
    page = opened(model, X, y)
    assert page.evaluate(headings)[3:] == ["Accuracy", "Drift", "Reliability", "Curves"]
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
