import pyarrow.parquet as pq
import pytest

from calm_service import Curve, FeatureTerms, Model, ModelTerms, score_files
from calm_service.files import columnar_readers, text_lines

_LINE = Curve([0, 1], [0, 1], "linear", slopes=(1, 1))


@pytest.fixture
def echo(tmp_path, monkeypatch):
    """Scores an input in a scratch folder with a model whose score is `amount`.

    Gives the result's columns, with `None` for the score of a missing amount, and the summary.
    """
    monkeypatch.chdir(tmp_path)
    model = Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, _LINE)]), ["amount"])

    def echo(input, output="out.parquet", **options):
        summary = score_files(model, input, output, **options)
        if output != "out.parquet":
            return None, summary
        out = pq.read_table(output).to_pydict()
        pairs = zip(out["score"], out["flags"], strict=True)
        return out | {"score": [None if flag else round(v, 9) for v, flag in pairs]}, summary

    return echo


@pytest.fixture(params=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(text_lines, "BLOCK_CHARACTERS", 60)
        monkeypatch.setattr(columnar_readers, "_BLOCK_ROWS", 2)
