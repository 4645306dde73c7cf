import numpy as np
import pytest
from typer.testing import CliRunner

from calm_service import InputError
from calm_service.analysis.accuracy import measure_accuracy
from calm_service.analysis.evaluation import evaluate
from calm_service.analysis.reliability import measure_reliability
from calm_service.cli.commands.report import app
from tests.models import churn_model, churn_table

MODEL, TABLE = churn_model(), churn_table(3000)
CHANCES = MODEL.predict_proba(TABLE)[:, 1]
LABELS = np.array(MODEL.classes)[(np.random.default_rng(0).random(3000) < CHANCES).astype(int)]
COUNTS = np.where(MODEL.classes[0] == LABELS, 4, np.arange(3000) % 2)


def test_a_weight_counts_as_so_many_copies_of_its_row():
    copies = np.repeat(np.arange(3000), COUNTS)
    weighted = evaluate(MODEL.predictor, TABLE, LABELS, weights=COUNTS.astype(float))
    copied = evaluate(MODEL.predictor, TABLE.iloc[copies], LABELS[copies])
    expected = measure_accuracy(copied)["model"]
    assert measure_accuracy(weighted)["model"] == pytest.approx(expected)
    ours, plain = (measure_reliability(each, None, 0)[0].lines[0] for each in (weighted, copied))
    np.testing.assert_allclose(ours.observed, plain.observed, atol=0.01)


def test_the_report_command_weighs_rows_and_names_a_bad_weight(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save("churn.calm")
    TABLE.assign(left=LABELS, n=COUNTS, bad=-COUNTS).to_csv("rows.csv", index=False)

    def report(weight):
        line = f"churn.calm rows.csv --label left --weight {weight} -o page.html"
        CliRunner().invoke(app, line.split(), catch_exceptions=False)

    report("N")
    page = (tmp_path / "page.html").read_text()
    weighted = evaluate(MODEL.predictor, TABLE, LABELS, weights=COUNTS.astype(float))
    assert "count by their weights" in page
    assert f"{measure_accuracy(weighted)['model']['log loss']:.4f}"[:-1] in page
    with pytest.raises(InputError, match=r"rows.csv, .*a weight must be from 0"):
        report("bad")
