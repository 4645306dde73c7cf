import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calm_service as calm


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    glassbox = pytest.importorskip("interpret.glassbox")
    random = np.random.default_rng(0)
    X = pd.DataFrame({"age": random.normal(40, 9, 200), "member": random.random(200) < 0.5})
    X["plan"] = pd.Categorical(random.choice(["007", "12"], 200))
    ebm = glassbox.ExplainableBoostingRegressor(
        interactions=[(0, 1)], outer_bags=1, max_rounds=9, n_jobs=1
    )
    ebm.fit(X, X.age * X.member + (X.plan == "007"))
    path = tmp_path_factory.mktemp("import") / "ebm.pickle"
    path.write_bytes(pickle.dumps(ebm))
    return path, ebm, X


def test_a_pickle_becomes_a_model_that_is_checked_on_a_file(run_calm, fitted, tmp_path):
    path, ebm, X = fitted
    X.to_csv(tmp_path / "rows.csv", sep=";")
    flags = ["--trust", "-o", "m.calm", "--check-on", "rows.csv"]
    done = run_calm("import", path, *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    model = calm.load(tmp_path / "m.calm")
    assert [feature.kind for feature in model.schema] == ["number", "boolean", "text"]
    np.testing.assert_allclose(model.predict(X), ebm.predict(X), rtol=1e-12)


def test_a_bad_table_is_named_and_nothing_is_written(run_calm, fitted, tmp_path):
    (tmp_path / "rows.csv").write_text("age,member,plan\n30,1,12\nold,0,12\n")
    flags = ["--trust", "-o", "m.calm", "--check-on", "rows.csv"]
    done = run_calm("import", fitted[0], *flags, cwd=tmp_path)
    assert done.stderr == 'error: rows.csv, row 2: "age" needs a number, but is "old"\n'
    assert not (tmp_path / "m.calm").exists()


def test_nothing_is_unpickled_without_trust(run_calm, tmp_path):
    (tmp_path / "p").write_bytes(pickle.dumps(LeavesAMark(tmp_path / "mark")))
    done = run_calm("import", tmp_path / "p", "-o", tmp_path / "m.calm")
    assert done.returncode == 1
    assert "--trust" in done.stderr
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize(
    ("contents", "output", "reason"),
    [
        (b"a,b\n1,2\n", "m.calm", "cannot be unpickled"),
        (b"cabsent_package\nModel\n.", "m.calm", "needs absent_package, which is not installed"),
        (pickle.dumps({}), "m.calm", "cannot import a builtins.dict"),
        (pickle.dumps({}), "p", "is an input"),
    ],
)
def test_what_cannot_be_imported_gets_one_line(run_calm, tmp_path, contents, output, reason):
    (tmp_path / "p").write_bytes(contents)
    done = run_calm("import", tmp_path / "p", "--trust", "-o", tmp_path / output)
    assert done.returncode == 1
    assert reason in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.filterwarnings("ignore:Missing values detected")
@pytest.mark.parametrize("mark", ["", "NA"])
def test_a_files_empty_cell_takes_an_ebms_missing_bin(run_calm, fitted, tmp_path, mark):
    X = pd.DataFrame({"plan": [None, "basic", "plus"] * 50, "base": 2.0})
    ebm = type(fitted[1])(interactions=0, outer_bags=1, max_rounds=99, n_jobs=1)
    ebm.fit(X[["plan"]], [10.0, 0.0, -4.0] * 50, init_score=X.base)
    (tmp_path / "ebm.pickle").write_bytes(pickle.dumps(ebm))
    X.to_csv(tmp_path / "rows.csv", index=False, na_rep=mark)
    flags = ["--trust", "--offset", "base", "-o", "m.calm", "--check-on", "rows.csv"]
    assert run_calm("import", "ebm.pickle", *flags, cwd=tmp_path).returncode == 0
    assert run_calm("score", "m.calm", "rows.csv", "-o", "out.csv", cwd=tmp_path).returncode == 0
    expected = ebm.predict(X[["plan"]], init_score=X.base)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").score, expected)
