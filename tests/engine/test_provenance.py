import pytest
from sklearn.neighbors import KNeighborsRegressor

import calm_service as calm
from calm_service import CALMRegressor
from tests.engine.generated import regional

X, Y = regional(400)


def provenance(*arguments, **settings):
    return CALMRegressor(**settings).fit(*arguments).to_model().provenance


def test_a_saved_model_says_how_it_was_fitted(tmp_path):
    estimator = CALMRegressor(max_partitions=1, curve_fitter_params={"monotone": {2: 1}})
    estimator.fit(X, Y).save(tmp_path / "m.calm")
    kept = calm.load(tmp_path / "m.calm").provenance
    assert (kept.release, kept.rows) == (calm.__version__, 400)
    assert kept.settings["max_partitions"] == "1" and kept.settings["random_state"] == "42"
    assert kept.settings["curve_fitter_params"] == "{monotone: {2: 1}}"
    assert kept.held_out["R² in the search"] == estimator.chain_.final.r2


@pytest.mark.parametrize("teacher", [lambda: "hgb", KNeighborsRegressor, lambda: lambda X: X[:, 0]])
def test_the_same_fit_gives_the_same_file(teacher):
    first, second = (CALMRegressor(teacher=teacher()) for _ in range(2))
    assert first.fit(X, Y).to_model().to_bytes() == second.fit(X, Y).to_model().to_bytes()


def test_the_hash_follows_the_rows_the_target_and_the_weights_but_not_the_settings():
    moved = X.copy()
    moved[7, 1] += 1e-9
    fits = [(X, Y), (moved, Y), (X, Y + 1), (X, Y, 1 + (Y > 0))]
    hashes = [provenance(*arguments).table_hash for arguments in fits]
    assert len(set(hashes)) == 4
    assert provenance(X, Y, random_state=1).table_hash == hashes[0]
